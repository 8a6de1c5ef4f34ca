// The options with which `wharfage plugin build` has jco bundle a plugin and its packages.

import { SourceMap } from "node:module";
import path from "node:path";
import { fileURLToPath } from "node:url";

const CONTRACT_VERSION = "1.1.0";
const SDK_FOLDER = path.dirname(fileURLToPath(import.meta.url));
const FIRST_MODULES = ["globals.js", "warm-up.js"];

/** Replaces the fake host with the real one, and sets up the globals before anything else runs. */
const sandbox = {
  name: "wharfage-sandbox",
  resolveId(source, importer) {
    // Each of the SDK's modules is named after the interface that it calls.
    if (source === "./host.js" && path.dirname(importer) === SDK_FOLDER) {
      return { id: `wharfage:plugin/${path.basename(importer, ".js")}@${CONTRACT_VERSION}`, external: true };
    }
    // A plugin's own code may name an earlier version of the contract.
    if (source.startsWith("wharfage:")) {
      return { id: source.replace(/@1\.\d+\.\d+$/, `@${CONTRACT_VERSION}`), external: true };
    }
  },
  transform(code, id) {
    if (!this.getModuleInfo(id)?.isEntry) return;
    // The imports share the first line, so that no line's number changes.
    const imports = FIRST_MODULES.map((name) => `import ${JSON.stringify(path.join(SDK_FOLDER, name))};`);
    return { code: imports.join("") + code, map: null };
  },
};

/** Puts into the bundle the table with which backtrace.js finds a frame's source line. */
const lineTable = {
  name: "wharfage-line-table",
  generateBundle(_options, bundle) {
    for (const [name, file] of Object.entries(bundle)) {
      if (file.type === "chunk") {
        const table = JSON.stringify(JSON.stringify(tableFor(file)));
        file.code = file.code.replaceAll('"wharfage-line-table"', () => table);
      } else if (name.endsWith(".map")) {
        delete bundle[name];
      }
    }
  },
};

/**
 * Returns the source files, and for each line of a chunk its parts, from the last to the first. A part
 * is the column at which it starts, the number of its source file, and its line in that file.
 */
function tableFor(chunk) {
  const map = new SourceMap(JSON.parse(chunk.map.toString()));
  const files = new Map();
  const lines = chunk.code.split("\n").map((text, index) => {
    const parts = [];
    let entry = map.findEntry(index, text.length);
    while (entry.generatedLine === index && entry.originalSource) {
      if (!files.has(entry.originalSource)) files.set(entry.originalSource, files.size);
      const part = [entry.generatedColumn, files.get(entry.originalSource), entry.originalLine + 1];
      if (parts.at(-1)?.[1] === part[1] && parts.at(-1)?.[2] === part[2]) parts.pop();
      parts.push(part);
      entry = map.findEntry(index, entry.generatedColumn - 1);
    }
    return parts;
  });
  return { files: [...files.keys()], lines };
}

/** Shortens a source file's path, so that a backtrace shows no folder of the author's machine. */
function shortPath(relativePath, mapFile) {
  const file = path.resolve(path.dirname(mapFile), relativePath);
  if (path.dirname(file) === SDK_FOLDER) return `sdk/${path.basename(file)}`;
  return path.relative(".", file).split("node_modules/").at(-1);
}

export default {
  plugins: [sandbox, lineTable],
  // The sandbox is more like a browser than like Node.js, so packages resolve to their browser code.
  resolve: {
    mainFields: ["browser", "module", "main"],
    aliasFields: [["browser"]],
    conditionNames: ["worker", "browser", "default"],
  },
  transform: { target: "esnext" },
  // jco rewrites a few files without a source map. Their frames then have a name but no line.
  checks: { sourcemapBroken: false },
  output: { sourcemap: "hidden", sourcemapExcludeSources: true, sourcemapPathTransform: shortPath },
};
