// Set the clock of a server's Node process as the environment asks, and write a receipt to confirm it.
"use strict";
const fs = require("fs");
const path = require("path");
const Module = require("module");

function setClock(read) {
  Date.now = read;
  globalThis.Date = Date.prototype.constructor = new Proxy(Date, {
    construct: (real, given, target) => Reflect.construct(real, given.length ? given : [read()], target),
    apply: (real) => new real(read()).toString(),
  });
  if (!globalThis.Intl) return;
  const formats = Intl.DateTimeFormat.prototype;
  const [format, formatToParts] = [Object.getOwnPropertyDescriptor(formats, "format").get, formats.formatToParts];
  formats.formatToParts = function (date = read()) {
    return formatToParts.call(this, date);
  };
  Object.defineProperty(formats, "format", {
    get() {
      return (date = read()) => format.call(this)(date);
    },
  });
}

// Return a function that gives the real times at which the clock started and stops, as dial.py writes them.
function openDial(name, origin) {
  if (!name || !fs.existsSync(name)) return () => [origin, Infinity];
  const [file, data, { readSync }] = [fs.openSync(name, "r"), Buffer.alloc(16), fs];
  return () => (readSync(file, data, 0, 16, 0), [data.readDoubleLE(0), data.readDoubleLE(8)]);
}

function confirm(folder) {
  const write = (name, text) => {
    try {
      fs.writeFileSync(path.join(folder, name), text);
    } catch {} // the run has read the receipts, and removed their folder
  };
  write(`${process.pid}`, fs.existsSync("/proc/self/exe") ? fs.readlinkSync("/proc/self/exe") : "");
  // SQLite is compiled code here, which asks the system for the time. An import of Node's own one cannot be seen.
  if (process.versions.sqlite) write(`${process.pid}.sqlite`, "");
  const load = Module._load;
  Module._load = function (request) {
    if (/sqlite|libsql|prisma/i.test(request)) write(`${process.pid}.sqlite`, "");
    return load.apply(this, arguments);
  };
}

const settings = process.env._STATEGRADE_CLOCK;
// With libfaketime the user has moved this clock already, and it would be moved twice.
if (settings && !`${process.env.LD_PRELOAD}${process.env.DYLD_INSERT_LIBRARIES}`.includes("faketime")) {
  const [moment, origin, rate, ...receipts] = settings.split(" ");
  const real = Date.now;
  const readDial = openDial(process.env._STATEGRADE_CLOCK_DIAL, origin);
  setClock(() => {
    const [started, stopped] = readDial();
    return Math.ceil(moment * 1000 + rate * (Math.min(real(), stopped * 1000) - started * 1000));
  });
  if (receipts[0]) confirm(receipts.join(" "));
}
