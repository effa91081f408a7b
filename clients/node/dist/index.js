export { Client } from "./client.js";
export { BrimfulError, Failed, Permanent, RetryAfter, Unavailable } from "./errors.js";
export { Worker } from "./worker.js";
