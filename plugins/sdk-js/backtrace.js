// Formats a stack trace with the files and lines of the plugin's source, and not those of its bundle.

/** bundle.js replaces this text with JSON that says where each of the bundle's lines came from. */
const LINE_TABLE = "wharfage-line-table";
const MAX_FRAMES = 12;

/**
 * Returns a stack trace's frames, innermost first, each in the form `name (file:line)`.
 * @param {string} stack The engine writes each frame as `name@file:line:column`.
 */
export function frames(stack) {
  // The table is parsed only here, so that a run which does not fail pays nothing for it.
  /** @type {{files: string[], lines: [number, number, number][][]}} */
  const table = LINE_TABLE.startsWith("{") ? JSON.parse(LINE_TABLE) : { files: [], lines: [] };
  const described = [];
  for (const frame of stack.split("\n")) {
    const [, name = "", file, line, column] = /^(?:async\*)?(.*)@(.*):(\d+):(\d+)$/.exec(frame) ?? [];
    const parts = file?.endsWith("index.js") ? table.lines[Number(line) - 1] : undefined;
    const [, fileNumber = -1, sourceLine] = parts?.find(([start]) => start < Number(column)) ?? [];
    const source = table.files[fileNumber];
    if (!parts || source?.startsWith("sdk/")) continue;
    const shownName = name.replace(/[</]+$/, "") || "(anonymous)";
    described.push(source ? `${shownName} (${source}:${sourceLine})` : shownName);
  }
  return described.slice(0, MAX_FRAMES);
}
