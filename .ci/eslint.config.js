import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { files: ["**/*.js"], languageOptions: { globals: globals.browser } },
  { files: ["tests/**/*.js", "bench/peers/*.js"], languageOptions: { globals: globals.node } },
];
