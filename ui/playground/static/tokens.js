// Tokens (see tokens.py) as text. A token is { id, bytes } and, once scored, { logprob, alternatives }.

const GRAPHEMES = new Intl.Segmenter();
export const LIKELIHOODS = [
  [0.5, "50%"],
  [0.2, "20%"],
  [0.05, "5%"],
  [0.01, "1%"],
  [0, "less"],
];

/** With `unfinished`, a character that is cut short at the end is held back instead of shown as U+FFFD. */
function decodeBytes(bytes, unfinished = false) {
  if (/^[\0-\x7f]*$/.test(bytes)) return bytes;
  const data = Uint8Array.from(bytes, (byte) => byte.charCodeAt(0));
  return new TextDecoder("utf-8", { ignoreBOM: true }).decode(data, { stream: unfinished });
}

/** Group tokens, from index `from` on, into pieces { start, end, text } that split no character and no grapheme. */
export function piecesOf(tokens, from = 0, unfinished = false) {
  const groups = [];
  for (let index = from; index < tokens.length; index++) {
    const { bytes } = tokens[index];
    const last = groups.at(-1);
    if (last && /^[\x80-\xbf]/.test(bytes)) Object.assign(last, { end: index + 1, bytes: last.bytes + bytes });
    else groups.push({ start: index, end: index + 1, bytes });
  }
  const texts = groups.map(({ bytes }, index) => decodeBytes(bytes, unfinished && index === groups.length - 1));
  const whole = texts.join("");
  const boundaries = new Set([whole.length]);
  for (const { index } of GRAPHEMES.segment(whole)) boundaries.add(index);

  const pieces = [];
  let offset = 0;
  groups.forEach(({ start, end }, index) => {
    if (boundaries.has(offset)) pieces.push({ start, end, text: texts[index] });
    else Object.assign(pieces.at(-1), { end, text: pieces.at(-1).text + texts[index] });
    offset += texts[index].length;
  });
  return pieces;
}

/** A token by itself, with its spaces made visible and the bytes of a partial character in hexadecimal. */
export function tokenLabel(bytes) {
  const hexadecimal = (byte) => `\\x${byte.charCodeAt(0).toString(16).toUpperCase()}`;
  const character = /[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}|[\x80-\xff]/g;
  const text = bytes.replace(character, (run) => (run.length > 1 ? decodeBytes(run) : hexadecimal(run)));
  const marks = { " ": "·", "\n": "↵", "\t": "→" };
  const code = (unseen) => `U+${unseen.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
  return text.replace(/[\p{C}\p{Z}\ufe00-\ufe0f]/gu, (unseen) => marks[unseen] ?? code(unseen)) || "(no text)";
}

/** The index of a probability's colour in LIKELIHOODS. */
export function likelihood(logprob) {
  return LIKELIHOODS.findIndex(([least]) => Math.exp(logprob) >= least);
}

export function percentage(logprob) {
  const value = 100 * Math.exp(logprob);
  return value < 0.001 ? "<0.001%" : `${value >= 1 ? value.toFixed(1) : value.toPrecision(2)}%`;
}
