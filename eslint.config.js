import js from "@eslint/js";
import globals from "globals";

// These scripts are older than the linter.
const OLDER = ["chat_export", "chat_list", "chat_store", "inspector", "score", "snippets", "text_view", "tokens"];

export default [
  { ignores: OLDER.map((name) => `ui/**/${name}.js`) },
  { ...js.configs.recommended, files: ["ui/**/*.js"], languageOptions: { globals: globals.browser } },
];
