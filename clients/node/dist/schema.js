export function describeIssue({ message, path }) {
    const steps = path?.map((step) => String(typeof step === "object" ? step.key : step));
    return `${steps?.join(".") || "the body"}: ${message}`;
}
