// The probe for node:test, Jest, Vitest and Mocha, which every Node that a check starts preloads.
// It listens in on the runner, and adds no flag or reporter, so the project's own stay as they are.
"use strict";

const fs = require("fs");
const Module = require("module");
const path = require("path");

// Opening a report takes the probe out of the environment, so a run inside a test goes unreported.
function openReport(folder, root) {
  delete process.env.WAYPOST_PROBE;
  const file = path.join(folder, `${(Date.now() / 1000).toFixed(6)}-${process.pid}.jsonl`);
  const { appendFileSync, mkdirSync } = original;
  const rows = [];
  const write = (written) => {
    try {
      mkdirSync(folder, { recursive: true });
      appendFileSync(file, written.map((row) => JSON.stringify(row) + "\n").join(""));
    } catch {} // as in a sandbox. The tests run all the same
  };
  write([["", "begun"]]);
  return {
    add(source, titles, outcome) {
      const group = path.relative(root, source || root).split(path.sep).join("/");
      rows.push([[group, titles.join(" > ")].filter(Boolean).join("::"), outcome]);
    },
    close(isWhole) {
      write([...rows.splice(0), ...(isWhole ? [["", "finished"]] : [])]);
    },
  };
}

function watchJest(open) {
  const load = Module._load;
  Module._load = function (request) {
    const core = load.apply(this, arguments);
    if (request !== "@jest/core") return core;
    Module._load = load;
    const runCLI = async (...options) => {
      const report = open();
      const done = await core.runCLI(...options);
      for (const file of done.results.testResults) {
        if (file.testExecError) report.add(file.testFilePath, [], "broken");
        for (const test of file.testResults) {
          const passed = test.failing ? "expected to fail" : test.invocations > 1 ? "flaky" : "passed";
          const outcome = { passed, failed: "failed" }[test.status] || "skipped";
          report.add(file.testFilePath, [...test.ancestorTitles, test.title], outcome);
        }
      }
      report.close(true);
      return done;
    };
    return { ...core, runCLI };
  };
}

// Vitest has no way to add a reporter without displacing the project's. But it hands itself to the
// class that orders the files.
function watchVitest(open, folder) {
  const join = ({ BaseSequencer }) => {
    const { sort } = BaseSequencer.prototype;
    BaseSequencer.prototype.sort = function (files) {
      BaseSequencer.prototype.sort = sort;
      const report = open();
      const { state, reporters } = this.ctx;
      const end = () => {
        for (const file of state.getFiles()) addVitestTask(report, file.filepath, file, []);
        report.close(true);
      };
      let hasEnded = false;
      const once = () => hasEnded || ((hasEnded = true), end());
      reporters.push({ onFinished: once, onTestRunEnd: once });
      return sort.call(this, files);
    };
  };
  const { runMain } = Module;
  Module.runMain = (...options) =>
    import(require("url").pathToFileURL(path.join(folder, "dist", "node.js")))
      .then(join)
      .catch(() => {})
      .then(() => runMain(...options));
}

function addVitestTask(report, file, task, titles) {
  const { state, errors = [], retryCount } = task.result || {};
  if (task.tasks) {
    if (errors.length) report.add(file, titles, "broken");
    for (const inner of task.tasks) addVitestTask(report, file, inner, [...titles, inner.name]);
  } else {
    const pass = task.fails ? "expected to fail" : retryCount ? "flaky" : "passed";
    report.add(file, titles, { pass, fail: "failed" }[state] || "skipped");
  }
}

function watchMocha(open) {
  const { prototype } = require("events");
  const { emit } = prototype;
  prototype.emit = function (event) {
    if (event === "start" && this.suite && /Runner$/.test(this.constructor.name)) {
      prototype.emit = emit;
      const report = open();
      const add = (test, outcome) => report.add(test.file, test.titlePath(), outcome);
      this.on("pass", (test) => add(test, test.currentRetry() ? "flaky" : "passed"));
      this.on("fail", (test) =>
        test.type === "hook" ? report.add(test.file, test.titlePath().slice(0, -1), "broken") : add(test, "failed"),
      );
      this.on("pending", (test) => add(test, "skipped"));
      this.on("end", () => report.close(true));
    }
    return emit.apply(this, arguments);
  };
}

// Each file runs in a process of its own, whose results pass through a stream.
function watchNodeTest(open, script) {
  const { prototype } = require("stream").Readable;
  const inherited = Object.getPrototypeOf(prototype);
  const titles = [];
  let report, hasFailed, unfinished = 0;
  prototype.emit = function (event, test) {
    if (typeof event === "string" && event.startsWith("test:") && test) {
      report = report || open();
      if (event === "test:enqueue") unfinished += 1;
      if (event === "test:start") titles.splice(test.nesting, Infinity, test.name);
      if (event === "test:pass" || event === "test:fail") {
        const { type, error } = test.details || {};
        const ended = event === "test:pass" ? "passed" : "failed";
        const outcome = test.skip ? "skipped" : test.todo ? "expected to fail" : ended;
        const isOwn = error ? error.failureType !== "subtestsFailed" : type !== "suite" || test.skip;
        if (isOwn) report.add(script || test.file, [...titles.slice(0, test.nesting), test.name], outcome);
        hasFailed = hasFailed || outcome === "failed";
        unfinished -= 1;
      }
    }
    return inherited.emit.apply(this, arguments);
  };
  process.on("exit", (code) => {
    if (code && !hasFailed && process.env.NODE_TEST_CONTEXT) {
      report = report || open();
      report.add(script, [], "broken");
    }
    if (report) report.close(unfinished <= 0);
  });
}

const original = { appendFileSync: fs.appendFileSync, mkdirSync: fs.mkdirSync }; // a test may mock them
const { WAYPOST_PROBE: folder, WAYPOST_PROBE_ROOT: root, NODE_TEST_CONTEXT: isTestFile } = process.env;

if (folder && require("worker_threads").isMainThread) {
  const open = () => openReport(folder, root);
  const isLauncher = process.execArgv.includes("--test") && !isTestFile;
  const script = !isLauncher && fs.existsSync(process.argv[1] || "") ? fs.realpathSync(process.argv[1]) : "";
  const [, installed, name] = script.match(/^(.*[\\/]node_modules[\\/]([^\\/]+))[\\/]/) || [];
  if (/^(jest|jest-cli|react-scripts)$/.test(name)) watchJest(open);
  else if (name === "vitest") watchVitest(open, installed);
  else if (name === "mocha") watchMocha(open);
  else if (isLauncher ? process.execArgv.some((flag) => /isolation=none/.test(flag)) : !name) {
    watchNodeTest(open, script);
  }
}
