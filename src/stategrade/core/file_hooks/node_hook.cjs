// Logs the files that a Node program uses, in the lines that python_hook.py writes.
"use strict";

const childProcess = require("node:child_process");
const fs = require("node:fs");
const modules = require("node:module");
const path = require("node:path");
const { fileURLToPath } = require("node:url");

const log = process.env._STATEGRADE_FILE_LOG;
const { openSync, writeSync, closeSync, statSync, unlinkSync, constants } = fs;
const PACKAGE = /^.*?\/node_modules\/(?:\.pnpm\/)?(?:@[^/]+\/)?[^/]+/;
const told = new Set();

function append(action, name, stamp = "") {
  const line = JSON.stringify([action, name, stamp]) + "\n";
  if (told.has(line)) return;
  told.add(line);
  try {
    const file = openSync(log, constants.O_WRONLY | constants.O_APPEND);
    try {
      if (writeSync(file, line) !== Buffer.byteLength(line)) throw new Error("the disk is full");
    } finally {
      closeSync(file);
    }
  } catch {
    try {
      unlinkSync(log); // which tells its reader that lines are missing
    } catch {}
  }
}

function tell(action, given) {
  try {
    if (!(typeof given === "string" || given instanceof URL || Buffer.isBuffer(given))) return;
    const file = path.resolve(String(given).startsWith("file:") ? fileURLToPath(given) : String(given));
    const installed = PACKAGE.exec(file);
    if (installed) return action === "read" && !/\/\.[^/]*$/.test(installed[0]) && append("package", installed[0]);
    if (action !== "read") return append(action, file);
    const status = statSync(file, { bigint: true, throwIfNoEntry: false });
    append(action, file, status ? `${status.mtimeNs}:${status.size}` : "");
    // Some versions load modules past `fs`, so the hook counts as working only once it has seen one.
    if (/\.[cm]?[jt]sx?$/.test(file)) append("watching", "");
  } catch {} // a path that cannot be one; the program gets its own error for it
}

function wrap(owner, name, note) {
  const original = owner[name];
  if (!original) return;
  owner[name] = Object.defineProperties(function (...given) {
    note(...given);
    return original.apply(this, given);
  }, Object.getOwnPropertyDescriptors(original));
}

const writes = (flags) =>
  typeof flags === "number" ? flags & (constants.O_WRONLY | constants.O_RDWR) : typeof flags === "string" && /[wa+]/.test(flags);
const exists = fs.existsSync;
const probe = (file) => exists(file) || tell("missing", file);
const NOTES = {
  open: (file, flags) => (writes(flags) && tell("wrote", file), (!writes(flags) || /^[ra]s?\+/.test(flags)) && tell("read", file)),
  readFile: (file) => tell("read", file),
  writeFile: (file) => tell("wrote", file),
  appendFile: (file) => tell("wrote", file),
  rename: (_, file) => tell("wrote", file),
  copyFile: (source, file) => (tell("read", source), tell("wrote", file)),
  readdir: (folder) => tell("listed", folder),
  exists: probe,
  access: probe,
};

if (log) {
  for (const [name, note] of Object.entries(NOTES)) {
    for (const [owner, key] of [[fs, name], [fs, name + "Sync"], [fs.promises, name]]) wrap(owner, key, note);
  }
  wrap(process, "loadEnvFile", (file = ".env") => tell("read", file));
  const started = (program, words) => append("started", [program, ...(Array.isArray(words) ? words : [])].join("\0"));
  for (const name of ["spawnSync", "execSync", "execFileSync"]) wrap(childProcess, name, started);
  wrap(childProcess.ChildProcess.prototype, "spawn", ({ file, args = [], envPairs = [] }) =>
    envPairs.some((pair) => pair.includes("node_hook")) ? started(file, args.slice(1)) : started("env", ["-i", ...args]),
  );
  modules.syncBuiltinESMExports();
  modules.registerHooks?.({
    load(url, context, next) {
      if (url.startsWith("file:")) tell("read", url);
      return next(url, context);
    },
  });
}
