// Calls a user's function for a run, and turns what it does into reports.

import { failureOf, InvalidBody, isError } from "./failures.js";
import { decode, encode } from "./json.js";
import { MAX_RESULT_BYTES, type Report } from "./protocol.js";
import { type Run, RunJob } from "./run.js";
import { describeIssue, type Schema } from "./schema.js";

export interface Handler {
  call: (body: unknown, job: unknown) => unknown;
  isBatch: boolean;
  raw?: boolean | undefined;
  schema?: Schema<unknown> | undefined;
}

/** It never rejects. The last report ends the run. */
export async function runSingle(handler: Handler, run: Run): Promise<Report[]> {
  const report: Report = { ref: run.head.ref, done: true };
  try {
    const body = decodeBody(handler, run.bodies[0] as Buffer);
    const { call, schema } = handler;
    const result = await call(schema ? await validated(schema, body) : body, new RunJob(run, 0));
    if (result !== undefined && run.head.keeps_result) addResult(report, result);
  } catch (error) {
    report.failure = failureOf(error);
  }
  return [report];
}

/** As `runSingle`. A body that does not decode fails alone. */
export async function runBatch(handler: Handler, run: Run): Promise<Report[]> {
  const { ref } = run.head;
  const { call, schema } = handler;
  const reports: Report[] = [];
  const bodies: unknown[] = [];
  const indexes: number[] = [];
  for (const [index, encoded] of run.bodies.entries()) {
    try {
      const body = decodeBody(handler, encoded);
      bodies.push(schema ? await validated(schema, body) : body);
      indexes.push(index);
    } catch (error) {
      reports.push({ ref, index, failure: failureOf(error) });
    }
  }
  try {
    const jobs = indexes.map((index) => new RunJob(run, index));
    const outcomes = indexes.length > 0 ? await call(bodies, jobs) : undefined;
    if (outcomes === undefined || outcomes === null) return [...reports, { ref, done: true }];
    if (!Array.isArray(outcomes) || outcomes.length !== indexes.length) {
      throw new TypeError("a batch handler must return nothing, or an array with a result or an error for each body");
    }
    // An entry may be a promise, as from `bodies.map(async …)`, and its message is not done until that is.
    for (const [at, settled] of (await Promise.allSettled<unknown>(outcomes)).entries()) {
      const index = indexes[at] as number;
      const outcome: unknown = settled.status === "fulfilled" ? settled.value : settled.reason;
      if (settled.status === "rejected" || isError(outcome)) reports.push({ ref, index, failure: failureOf(outcome) });
      else if (outcome !== undefined && run.head.keeps_result) reports.push(addResult({ ref, index }, outcome));
    }
    return [...reports, { ref, done: true }];
  } catch (error) {
    return [...reports, { ref, done: true, failure: failureOf(error) }];
  }
}

function decodeBody(handler: Handler, body: Buffer): unknown {
  if (handler.raw) return body;
  try {
    return decode(body);
  } catch {
    // The parser's own text quotes the body, which may be a secret.
    throw new InvalidBody("the body is not JSON; to take it as it is, give the handler the option `raw`");
  }
}

async function validated(schema: Schema<unknown>, body: unknown): Promise<unknown> {
  const outcome = await schema["~standard"].validate(body);
  if (outcome.issues) throw new InvalidBody(outcome.issues.map(describeIssue).join("; "));
  return outcome.value;
}

function addResult(report: Report, result: unknown): Report {
  try {
    const text = encode(result);
    // A little over the limit is sent, so that the server marks the result as cut.
    report.result = text.length > MAX_RESULT_BYTES ? text.slice(0, MAX_RESULT_BYTES + 1).toWellFormed() : text;
  } catch (error) {
    // The work is done, and a retry would only repeat it.
    const cause = failureOf(error).reason?.split("\n").at(-1);
    report.failure = { kind: "permanent", reason: `the handler's result is not JSON: ${cause}` };
  }
  return report;
}
