// Having the server read a file of chats (files.py). Another app's export is often far larger than a call may be, or
// than the browser can store, so it goes in parts until the room is used.

import { call } from "../../kit/static/channel.js";
import { base64Of, counted } from "../../kit/static/dom.js";

const MOST_BYTES = 200_000_000; // of an export, which is parsed whole
const EXPORT = /^\s*\[[^]*?"(mapping|history)"\s*:\s*\{/;

/** Gives { chats, remarks } or { refusal }. `room` is in characters. */
export async function readChats(file, limits, room) {
  const head = file.slice(0, limits.maxBytes + 1); // enough for the server to refuse it
  let entries;
  if (EXPORT.test(await head.text().catch(() => ""))) {
    if (file.size > MOST_BYTES) return { refusal: `${file.name} is over the limit of ${counted(MOST_BYTES, "byte")}.` };
    try {
      entries = JSON.parse(await file.text());
    } catch (error) {
      // For a smaller file, the server names the line.
      if (file.size > limits.maxBytes) return { refusal: `${file.name} cannot be read as JSON: ${error.message}` };
    }
  }
  const {
    chats,
    refusal,
    remarks = [],
  } = await (entries ? readExport(file.name, entries, limits, room) : read(file.name, head));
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

async function readExport(name, entries, limits, room) {
  const [chats, remarks, skipped] = [[], [], []];
  for (const { first, blob } of parts(entries, limits)) {
    if (blob.size > limits.maxBytes) {
      skipped.push(`${name}, entry ${first}: it is over the limit of ${counted(limits.maxBytes, "byte")}.`);
      continue;
    }
    const answer = await read(name, blob, first);
    if (answer.refusal) return answer;
    chats.push(...answer.chats.filter((chat) => (room -= JSON.stringify(chat).length) >= 0));
    skipped.push(...answer.skipped);
    if (room >= 0) continue;
    remarks.push(`The file has ${counted(entries.length, "chat")}, but this browser has no room for more.`);
    break;
  }
  if (skipped.length) remarks.push(`Left out ${counted(skipped.length, "chat")}. The first is ${skipped[0]}`);
  if (chats.length) return { chats, remarks };
  return { refusal: `Nothing was imported from ${name}. ${remarks.join(" ") || "Its chats have no text."}` };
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
