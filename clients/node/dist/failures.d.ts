import { Permanent } from "./errors.js";
import { type Failure } from "./protocol.js";
/** No retry can mend it, so the message becomes a dead letter. */
export declare class InvalidBody extends Permanent {
    name: string;
}
export declare function isError(value: unknown): value is Error;
export declare function failureOf(error: unknown): Failure;
