// Log the files that a Node program uses, in the same format as python_hook.py.
"use strict";

const childProcess = require("node:child_process");
const fs = require("node:fs");
const modules = require("node:module");
const path = require("node:path");
const { fileURLToPath } = require("node:url");

const log = process.env._STATEGRADE_FILE_LOG;
const { openSync, writeSync, closeSync, statSync, unlinkSync, constants } = fs;
const PACKAGE = /^.*?\/node_modules\/(?:\.pnpm\/)?(?:@[^/]+\/)?[^/]+/;
const logged = new Set();

function append(action, name, stamp = "") {
  const line = JSON.stringify([action, name, stamp]) + "\n";
  if (logged.has(line)) return;
  logged.add(line);
  try {
    const file = openSync(log, constants.O_WRONLY | constants.O_APPEND);
    try {
      if (writeSync(file, line) !== Buffer.byteLength(line)) throw new Error("the disk is full");
    } finally {
      closeSync(file);
    }
  } catch {
    try {
      unlinkSync(log); // a missing log tells the reader that lines are missing
    } catch {}
  }
}

function logUse(action, given) {
  try {
    if (!(typeof given === "string" || given instanceof URL || Buffer.isBuffer(given))) return;
    const file = path.resolve(String(given).startsWith("file:") ? fileURLToPath(given) : String(given));
    const installed = PACKAGE.exec(file);
    if (installed) return action === "read" && !/\/\.[^/]*$/.test(installed[0]) && append("package", installed[0]);
    if (action !== "read") return append(action, file);
    const status = statSync(file, { bigint: true, throwIfNoEntry: false });
    append(action, file, status ? `${status.mtimeNs}:${status.size}` : "");
    // Some versions of Node load modules without `fs`, so the hook counts as working only once it has seen one.
    if (/\.[cm]?[jt]sx?$/.test(file)) append("watching", "");
  } catch {} // an invalid path; the program gets its own error for it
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
const probe = (file) => logUse(exists(file) ? "found" : "missing", file);
const NOTES = {
  open: (file, flags) => (writes(flags) && logUse("wrote", file), (!writes(flags) || /^[ra]s?\+/.test(flags)) && logUse("read", file)),
  readFile: (file) => logUse("read", file),
  writeFile: (file) => logUse("wrote", file),
  appendFile: (file) => logUse("wrote", file),
  rename: (_, file) => logUse("wrote", file),
  copyFile: (source, file) => (logUse("read", source), logUse("wrote", file)),
  readdir: (folder) => logUse("listed", folder),
  exists: probe,
  access: probe,
};

if (log) {
  for (const [name, note] of Object.entries(NOTES)) {
    for (const [owner, key] of [[fs, name], [fs, name + "Sync"], [fs.promises, name]]) wrap(owner, key, note);
  }
  wrap(process, "loadEnvFile", (file = ".env") => logUse("read", file));
  const started = (program, words) => append("started", [program, ...(Array.isArray(words) ? words : [])].join("\0"));
  for (const name of ["spawnSync", "execSync", "execFileSync"]) wrap(childProcess, name, started);
  wrap(childProcess.ChildProcess.prototype, "spawn", ({ file, args = [], envPairs = [] }) =>
    envPairs.some((pair) => pair.includes("node_hook")) ? started(file, args.slice(1)) : started("env", ["-i", ...args]),
  );
  modules.syncBuiltinESMExports();
  modules.registerHooks?.({
    load(url, context, next) {
      if (url.startsWith("file:")) logUse("read", url);
      return next(url, context);
    },
  });
}
