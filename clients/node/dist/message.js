export function readMessage(json) {
    const shown = json;
    const time = (text) => (text ? new Date(text) : null);
    const bytes = (text) => (typeof text === "string" ? Buffer.from(text, "base64") : null);
    return {
        id: shown.id,
        type: shown.type ?? null,
        key: shown.key ?? null,
        priority: shown.priority,
        state: shown.state,
        attempts: shown.attempts,
        publishedAt: time(shown.published_at),
        dueAt: time(shown.due_at),
        finishedAt: time(shown.finished_at),
        lastError: shown.last_error ?? null,
        progress: shown.progress ?? null,
        headers: shown.headers ?? {},
        body: bytes(shown.body_base64) ?? shown.body ?? null,
        result: bytes(shown.result_base64) ?? shown.result ?? null,
        resultCut: shown.result_cut ?? false,
    };
}
