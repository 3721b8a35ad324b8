// Writing chats to files, in the browser: the text never reaches the server. files.py reads them back.

import { download } from "../../kit/static/dom.js";
import { titleOf } from "./chat_store.js";

export const EXPORT_FORMATS = {
  openai: {
    label: "OpenAI messages",
    extension: "jsonl",
    write: (chat) => JSON.stringify({ messages: messagesOf(chat) }),
    join: (entries) => entries.join("\n"),
  },
  sharegpt: {
    label: "ShareGPT",
    extension: "json",
    write: (chat) => JSON.stringify(shareGptOf(chat)),
    join: (entries) => `[\n${entries.join(",\n")}\n]`,
  },
  markdown: { label: "Markdown", extension: "md", write: markdownOf, join: (entries) => entries.join("\n\n---\n\n") },
};

function messagesOf({ setup, turns }) {
  const messages = setup?.system ? [{ role: "system", content: setup.system }] : [];
  for (const [index, { message, reply }] of turns.entries()) {
    // An imported chat may begin with a reply, or end without one.
    if (message || index > 0 || !reply.text) messages.push({ role: "user", content: message });
    if (reply.text || index < turns.length - 1) messages.push({ role: "assistant", content: reply.text });
  }
  return messages;
}

function shareGptOf(chat) {
  const speakers = { system: "system", user: "human", assistant: "gpt" };
  const { system, ...setup } = chat.setup ?? {};
  const replies = chat.turns.map(({ reply: { text, ...rest } }) => rest);
  return {
    id: chat.id,
    conversations: messagesOf(chat).map(({ role, content }) => ({ from: speakers[role], value: content })),
    terrarium: { version: 1, title: chat.title, setup, replies },
  };
}

function markdownOf(chat) {
  const escaped = (text) => text.replace(/\s+/g, " ").replace(/[\\`*_[\]<>#&$~]/g, "\\$&");
  const heading = (level, text) => `${"#".repeat(level)} ${escaped(text)}`;
  const parts = [heading(1, titleOf(chat))];
  if (chat.setup?.system) parts.push(heading(2, "System"), inertMarkdown(chat.setup.system, true));
  for (const { message, reply } of chat.turns) {
    parts.push(heading(2, "User"), inertMarkdown(message, true));
    parts.push(heading(2, reply.model_name), inertMarkdown(reply.text, reply.kind === "base"));
  }
  return parts.filter(Boolean).join("\n\n");
}

/** The text itself, fenced if a Markdown viewer would hide or fetch part of it, or change a text that is `exact`. */
function inertMarkdown(text, exact) {
  const outsideCode = text.replace(/(?<=^|\n)```[\w+#-]*\n(?:(?!```)[^])*\n```(?=\n|$)/g, "");
  const altered = exact ? /[<*_`~#[\\|&$]|^[\s>+=-]|\s\s|[\t\r\n]/.test(text) : /<|!\[|\]:|```|~~~/.test(outsideCode);
  if (!altered) return text;
  const fence = "`".repeat((text.match(/`+/g) ?? []).reduce((longest, run) => Math.max(longest, run.length), 2) + 1);
  return `${fence}text\n${text}\n${fence}`;
}

/** Download chats, in as many files as it takes for each to be within `maxBytes` and `maxChats`, and so importable. */
export function exportChats(chats, formatName, { maxBytes, maxChats }) {
  const { write, join, extension } = EXPORT_FORMATS[formatName];
  const files = [];
  let room = 0;
  for (const entry of chats.map(write)) {
    const size = new Blob([entry]).size + 8; // with what `join` adds
    if (!files.length || (formatName !== "markdown" && (size > room || files.at(-1).length === maxChats))) {
      files.push([]);
      room = maxBytes;
    }
    files.at(-1).push(entry);
    room -= size;
  }
  const words = titleOf(chats[0])
    .toLowerCase()
    .match(/[\p{L}\p{M}\p{N}]{1,20}/gu) ?? ["chat"];
  const name = chats.length === 1 ? words.slice(0, 6).join("-") : "terrarium-chats";
  files.forEach((entries, index) => {
    download(`${name}${files.length > 1 ? `-${index + 1}` : ""}.${extension}`, [`${join(entries)}\n`]);
  });
}
