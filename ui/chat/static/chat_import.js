// Having the server read a file of chats (files.py). Another app's export is often far larger than a call may be, or
// than the browser can store, so it goes in parts until the room is used.

import { call } from "../../kit/static/channel.js";
import { base64Of, counted } from "../../kit/static/dom.js";

const MOST_BYTES = 200_000_000; // of an export, which is parsed whole
const EXPORT = /^\s*\[[^]*?"(mapping|history)"\s*:\s*\{/;

/** Gives { chats, remarks } or { refusal }. `room` is in characters. */
export async function readChats(file, limits, room) {
  const head = file.slice(0, limits.maxBytes + 1); // enough for the server to refuse it
  const inParts = file.size > limits.maxBytes && EXPORT.test(await head.text().catch(() => ""));
  const { chats, refusal, remarks = [] } = await (inParts ? readExport(file, limits, room) : read(file.name, head));
  if (refusal) return { refusal };
  const total = (field) => chats.reduce((sum, chat) => sum + chat[field], 0);
  const [joined, leftOut] = [total("joined_messages"), total("left_out")];
  if (joined) remarks.push(`Joined ${counted(joined, "message")} to the one before.`);
  if (leftOut) remarks.push(`Left out ${counted(leftOut, "part")} without text, such as images and tool calls.`);
  return { chats, remarks };
}

async function read(name, blob, first) {
  const data = await base64Of(blob);
  return data === null ? { refusal: `${name} cannot be read.` } : call("import", { name, data, first });
}

async function readExport(file, limits, room) {
  if (file.size > MOST_BYTES) return { refusal: `${file.name} is over the limit of ${counted(MOST_BYTES, "byte")}.` };
  let entries;
  try {
    entries = JSON.parse(await file.text());
  } catch (error) {
    return { refusal: `${file.name} cannot be read as JSON: ${error.message}` };
  }
  const [chats, remarks] = [[], []];
  let oversized = 0;
  for (const { first, blob } of parts(entries, limits)) {
    if (blob.size > limits.maxBytes) {
      oversized += 1;
      continue;
    }
    const answer = await read(file.name, blob, first);
    if (answer.refusal) return answer;
    const fitting = answer.chats.filter((chat) => (room -= JSON.stringify(chat).length) >= 0);
    chats.push(...fitting);
    if (room >= 0) continue;
    remarks.push(`The file has ${counted(entries.length, "chat")}, but this browser has no room for more.`);
    break;
  }
  if (oversized) remarks.push(`Left out ${counted(oversized, "chat")} of over ${counted(limits.maxBytes, "byte")}.`);
  return chats.length
    ? { chats, remarks }
    : { refusal: [`Nothing was imported from ${file.name}.`, ...remarks].join(" ") };
}

/** Runs of entries that are within the limits, except where one entry alone is not. */
function* parts(entries, { maxBytes, maxChats }) {
  let [run, size] = [[], 1];
  const part = (end) => ({ first: end - run.length + 1, blob: new Blob([`[${run.join(",")}]`]) });
  for (const [index, entry] of entries.entries()) {
    const text = JSON.stringify(entry);
    const bytes = new Blob([text]).size + 1;
    if (run.length && (size + bytes > maxBytes || run.length === maxChats)) {
      yield part(index);
      [run, size] = [[], 1];
    }
    run.push(text);
    size += bytes;
  }
  yield part(entries.length);
}
