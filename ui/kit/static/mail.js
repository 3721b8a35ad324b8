// Messages for a view, which wait for it: the browser builds a tab only when it is first opened.

const [receivers, waiting] = [new Map(), new Map()];

export function post(address, message) {
  if (receivers.has(address)) receivers.get(address)(message);
  else waiting.set(address, [...(waiting.get(address) ?? []), message]);
}

export function receive(address, receiver) {
  receivers.set(address, receiver);
  waiting.get(address)?.forEach((message) => receiver(message));
}
