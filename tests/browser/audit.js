// Checks what the page shows now: with axe-core in light and dark, and for its layout at each width.

/* global axe */

import assert from "node:assert/strict";
import axeCore from "axe-core";
import { page } from "./page.js";

const WIDTHS = [360, 768, 1920];
const HEIGHT = 900;

/**
 * Waits until nothing is loading, and then checks the page.
 * @param {string} name This names the screen in a failure.
 */
export async function audit(name) {
  await page.waitForFunction(() => document.querySelector("[aria-busy=true]") === null);
  if (await page.evaluate(() => typeof axe === "undefined")) await page.evaluate(axeCore.source);

  const problems = await page.evaluate(findViolations, {});
  // Only the colours differ in the dark scheme.
  await page.emulateMedia({ colorScheme: "dark" });
  const inDark = await page.evaluate(findViolations, { runOnly: ["color-contrast", "link-in-text-block"] });
  problems.push(...inDark.map((problem) => `in dark: ${problem}`));
  await page.emulateMedia({ colorScheme: "light" });

  for (const width of WIDTHS) {
    await page.setViewportSize({ width, height: HEIGHT });
    const found = await page.evaluate(findLayoutProblems);
    problems.push(...found.map((problem) => `at ${width} px: ${problem}`));
  }
  assert.deepEqual(problems, [], `${name}:\n${problems.join("\n")}`);
}

/**
 * This runs in the page.
 * @param {object} options
 */
async function findViolations(options) {
  const subject = document.querySelector("#ask[open]") ?? document.querySelector("#detail[open]") ?? document;
  const { violations } = await axe.run(subject, { ...options, resultTypes: ["violations"] });
  return violations.flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`));
}

/** This runs in the page. It finds what is wider than its box, and text that is squeezed. */
function findLayoutProblems() {
  const MIN_CHARACTERS_PER_LINE = 6;
  const problems = [];

  for (const box of document.querySelectorAll("html, .top-bar, .panel, .table, dialog[open], .drawer-body")) {
    if (box.scrollWidth > box.clientWidth + 1) problems.push(`<${box.tagName} class="${box.className}"> overflows`);
  }

  for (const cell of document.querySelectorAll("td, dd, .problem, .tile")) {
    const texts = document.createTreeWalker(cell, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
      const text = texts.currentNode;
      if (text.parentElement.closest(".unseen")) continue;
      const range = document.createRange();
      range.selectNodeContents(text);
      const lines = new Set([...range.getClientRects()].map(({ top }) => Math.round(top))).size;
      // The first and the last line can be short in any layout.
      const isSqueezed = lines > 2 && text.length / lines < MIN_CHARACTERS_PER_LINE;
      if (isSqueezed) problems.push(`"${text.data}" takes ${lines} lines`);
    }
  }
  return problems;
}
