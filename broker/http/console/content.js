// Shows a key or a value: JSON indented and coloured, other text as it is, and bytes as a hex dump.

import { h } from "./dom.js";
import { bytes, count } from "./format.js";

/** Past these, a browser takes seconds to lay a value out. */
const MAX_JSON_CHARS = 200_000;
const MAX_TEXT_CHARS = 500_000;
const MAX_DUMP_BYTES = 16_384;
const MAX_INDENT = 40;
const PREVIEW_CHARS = 240;
const JSON_TOKEN = /"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g;

/** @typedef {string | null | undefined} Field */

/** @param {string} text */
function isJson(text) {
  if (text.length > MAX_JSON_CHARS || !/^\s*[{[]/.test(text)) return false;
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/**
 * It moves only white space. Parsing and printing would round large numbers and drop repeated keys.
 * @param {string} json
 */
function indented(json) {
  const tokens = json.match(JSON_TOKEN) ?? [];
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, MAX_INDENT))}`;
  return tokens.map((token, index) => {
    if (token === "{" || token === "[") {
      depth++;
      return token + newLine();
    }
    if (token === "}" || token === "]") {
      depth--;
      return newLine() + token;
    }
    if (token === ",") return token + newLine();
    if (token === ":") return ": ";
    const kind = tokens[index + 1] === ":" ? "key" : token.startsWith('"') ? "string" : "literal";
    return h("span", { class: `json-${kind}` }, token);
  });
}

/** @param {string} base64 */
const decoded = (base64) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));

/** @param {Uint8Array} data */
const hex = (data) => Array.from(data, (byte) => byte.toString(16).padStart(2, "0")).join(" ");

/** @param {Uint8Array} data */
function dump(data) {
  const lines = [];
  for (let at = 0; at < data.length; at += 16) {
    const row = data.subarray(at, at + 16);
    const letters = Array.from(row, (byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : "."));
    const halves = `${hex(row.subarray(0, 8))}  ${hex(row.subarray(8))}`;
    lines.push(h("span", { class: "muted" }, at.toString(16).padStart(8, "0")), `  ${halves.padEnd(48)}  ${letters.join("")}\n`);
  }
  return lines;
}

/**
 * One line.
 * @param {Field} content
 * @param {Field} encoding
 * @returns {Child}
 */
export function preview(content, encoding) {
  if (!content) return h("i", { class: "muted" }, content === "" ? "empty" : "null");
  if (encoding !== "base64") return content.slice(0, PREVIEW_CHARS);
  return [h("span", { class: "tag" }, "hex"), hex(decoded(content.slice(0, 64))), content.length > 64 && " …"];
}

/**
 * @param {Child} label
 * @param {Field} content
 * @param {Field} encoding
 */
export function inFull(label, content, encoding) {
  /** @type {(note: string, ...body: Child[]) => HTMLElement} */
  const block = (note, ...body) => h("div", {}, h("h3", {}, label, h("span", { class: "muted" }, note)), body);
  /** @param {string} what */
  const cut = (what) => h("p", { class: "muted" }, `These are the first ${what}. The JSON link has all of it.`);
  if (content == null) return block("null");
  if (encoding === "base64") {
    const data = decoded(content);
    const lines = h("pre", { class: "dump", tabindex: 0 }, dump(data.subarray(0, MAX_DUMP_BYTES)));
    return block(`binary, ${bytes(data.length)}`, lines, data.length > MAX_DUMP_BYTES && cut(`${count(MAX_DUMP_BYTES)} bytes`));
  }
  const size = bytes(new Blob([content]).size);
  if (isJson(content)) return block(`JSON, ${size}`, h("pre", { tabindex: 0 }, indented(content)));
  const text = content !== "" && h("pre", { tabindex: 0 }, content.slice(0, MAX_TEXT_CHARS));
  return block(`text, ${size}`, text, content.length > MAX_TEXT_CHARS && cut(`${count(MAX_TEXT_CHARS)} characters`));
}
