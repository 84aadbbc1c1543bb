// Make this Node process's connections to a source read-only, and report each write that they refuse.
// It reads and writes the same files as hooks.py.
"use strict";
const fs = require("fs");
const Module = require("module");
const path = require("path");

const NO_COPY = "stategrade_no_copy_here";
const targets = (process.env._STATEGRADE_SOURCES || "")
  .split(path.delimiter)
  .filter((folder) => folder && fs.existsSync(folder))
  .map((folder) => {
    const [, started, name] = /^(\d*) (.*)$/s.exec(fs.readFileSync(path.join(folder, "target"), "utf8"));
    return { folder, started, name };
  });

function note(target, file, text) {
  if (fs.existsSync(target.folder)) {
    fs.appendFileSync(path.join(target.folder, file), `${String(text).replace(/\s+/g, " ").trim()}\n`);
  }
}

const program = () => process.argv[1] || "a Node process";
const refused = (target, sql) => note(target, "writes", `${program()} tried this, which was refused: ${sql.slice(0, 500)}`);
const noteStray = () => targets.forEach((target) => note(target, "strays", program()));

// Every connection of `pg` goes through a Client, including those of a pool or an ORM.
function guardPg(Client) {
  const connect = Client.prototype._connect;
  Client.prototype._connect = function (callback) {
    if (this.database === NO_COPY) noteStray();
    const target = targets.find(({ started, name }) => started && name === this.database);
    if (!target) return connect.call(this, callback);
    let statement = "";
    for (const method of ["query", "parse"]) {
      const send = this.connection[method];
      this.connection[method] = function (query, ...rest) {
        statement = query.text || query;
        return send.call(this, query, ...rest);
      };
    }
    return connect.call(this, (error) => {
      if (error) return callback(error);
      const readOnly = `select set_config('default_transaction_read_only', 'on', false)
        where extract(epoch from pg_postmaster_start_time())::bigint = ${target.started}
        and pg_backend_pid() = ${this.processID}`;
      this.query(readOnly, (failure, result) => {
        if (failure || !result.rowCount) return;
        note(target, "guarded", this.processID);
        this.connection.prependListener("errorMessage", ({ code }) => code === "25006" && refused(target, statement));
      });
      callback(null, this);
    });
  };
}

// Every statement of `mysql2` is a command of its connection. The guard's own goes before the first.
function guardMysql(Connection) {
  const add = Connection.prototype.addCommand;
  const seen = new WeakMap(); // holds the source of each connection that was made read-only
  Connection.prototype.addCommand = function (command) {
    const { database } = this.config;
    if (!seen.has(this) && database === NO_COPY) noteStray();
    const sql = command.sql ?? command.query;
    const target = targets.find(({ started, name }) => started && name === database);
    if (!target || typeof sql !== "string" || sql.includes("stategrade_source")) return add.call(this, command);
    if (!seen.has(this)) {
      seen.set(this, null);
      const isSource = `@stategrade_source := crc32(concat(@@hostname, @@port, @@datadir, database())) = ${target.started}`;
      this.query(`set /*M! tx_read_only */ /*!80000 transaction_read_only */ = (${isSource})`, () => {});
      this.query({ sql: "select @stategrade_source", rowsAsArray: true }, (error, rows) => {
        if (error || !Number(rows[0][0])) return;
        seen.set(this, target);
        note(target, "guarded", this.threadId);
      });
    }
    const execute = command.execute;
    command.execute = (packet, connection) => {
      if (seen.get(this) && packet?.isError() && packet.buffer.readUInt16LE(packet.offset + 1) === 1792) refused(target, sql);
      return execute.call(command, packet, connection);
    };
    return add.call(this, command);
  };
}

function fileTarget(file) {
  if (String(file).includes(NO_COPY)) noteStray();
  const real = typeof file === "string" && fs.existsSync(file) && fs.realpathSync(file);
  return targets.find(({ started, name }) => !started && name === real);
}

// For better-sqlite3.
function guardSqlite(Database) {
  function reporting(target, sql, object, method) {
    const run = object[method];
    object[method] = function (...values) {
      try {
        return run.apply(this, values);
      } catch (error) {
        if (/readonly database/.test(error.message)) refused(target, sql || values[0]);
        throw error;
      }
    };
  }
  function open(_, values, newTarget) {
    const target = fileTarget(values[0]);
    if (target) note(target, "guarded", process.pid);
    const database = Reflect.construct(Database, values, typeof newTarget === "function" ? newTarget : Database);
    if (!target) return database;
    database.exec("pragma query_only = on");
    reporting(target, null, database, "exec");
    const prepare = database.prepare;
    database.prepare = function (sql, ...rest) {
      const statement = prepare.call(this, sql, ...rest);
      for (const method of ["run", "get", "all"]) reporting(target, sql, statement, method);
      return statement;
    };
    return database;
  }
  return new Proxy(Database, { construct: open, apply: (_, __, values) => open(_, values) });
}

if (targets.length) {
  const load = Module._extensions[".js"];
  Module._extensions[".js"] = function (module, file) {
    load.call(this, module, file);
    if (/[\\/]pg[\\/]lib[\\/]client\.js$/.test(file)) guardPg(module.exports);
    if (/[\\/]mysql2[\\/]lib[\\/](base[\\/])?connection\.js$/.test(file) && Object.hasOwn(module.exports.prototype, "addCommand")) {
      guardMysql(module.exports);
    }
    if (/[\\/]better-sqlite3[\\/]lib[\\/]database\.js$/.test(file)) module.exports = guardSqlite(module.exports);
  };
}
