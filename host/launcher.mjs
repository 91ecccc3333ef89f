// Runs mfd on the runner itself, where it sees the kubeconfig, the plugins and the network that kubectl does.

import { spawn } from "node:child_process";
import { appendFileSync } from "node:fs";
import { constants } from "node:os";
import { resolve } from "node:path";

import { install } from "./install.mjs";

/** @type {NodeJS.Signals[]} */
const FORWARDED = ["SIGINT", "SIGTERM"];

/** @returns {Promise<number>} the step's exit code */
export async function main() {
  try {
    const given = process.env.MFD_BINARY;
    // A bare name is looked for on PATH.
    const binary = given?.includes("/") ? resolve(given) : given || install();
    return await run(binary, ["action"]);
  } catch (error) {
    return fail(error);
  }
}

/** @returns {Promise<number>} the post step's exit code */
export async function post() {
  const binary = process.env.STATE_binary;
  // Without one, mfd never ran, and there is nothing to finish.
  return binary ? run(binary, ["action", "post"]).catch(fail) : 0;
}

/**
 * The runner signals only this process when a job is cancelled.
 * @param {string} binary
 * @param {string[]} args
 * @returns {Promise<number>}
 */
function run(binary, args) {
  return new Promise((done, failed) => {
    // Before mfd starts, or a signal in between would end this process and leave mfd running.
    for (const signal of FORWARDED) {
      process.on(signal, () => child.kill(signal));
    }
    const child = spawn(binary, args, { stdio: "inherit", env: { ...process.env, MFD_ON_HOST: "true" } });
    // There is no id if it could not be started.
    if (child.pid && process.env.GITHUB_STATE) {
      appendFileSync(process.env.GITHUB_STATE, `binary=${binary}\n`);
    }
    child.on("error", (error) => failed(new Error(`Cannot run ${binary}: ${error.message}. Check MFD_BINARY, if it is set.`)));
    child.on("exit", (code, signal) => done(signal ? 128 + constants.signals[signal] : (code ?? 2)));
  });
}

/**
 * @param {unknown} error
 * @returns {number} mfd's exit code for a run that could not begin
 */
function fail(error) {
  const message = error instanceof Error ? error.message : String(error);
  console.log(`::error title=mfd::${message.replaceAll("%", "%25").replace(/[\r\n]+/g, " ")}`);
  return 2;
}
