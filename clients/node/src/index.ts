export { Client, type ClientOptions, type Handle, type PublishOptions } from "./client.js";
export { BrimfulError, Failed, Permanent, RetryAfter, Unavailable } from "./errors.js";
export type { Job } from "./job.js";
export type { Message } from "./message.js";
export { Worker, type WorkerOptions } from "./worker.js";
