//! The task that runs handlers in one slot. It takes the next run itself for as long as there is one, which spares
//! each message a spawn and a round through the driver. For quick handlers, a runner works through [chunks](super::run::chunks)
//! of runs instead.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::poll_immediate;
use smallvec::smallvec;
use tokio::task::coop::{consume_budget, has_budget_remaining, unconstrained};
use tokio::time::Instant;
use tracing::{Instrument, Span};

use super::Engine;
use super::metrics::kind_label;
use super::run::chunks::Chunk;
use super::run::unique::give_up_keys;
use super::run::{Answers, Run};
use super::state::State;
use super::table::SlotId;
use crate::handler::ack::AckSender;
use crate::handler::context::Context;
use crate::handler::failure::Failure;
use crate::handler::{Answer, Route, Style};
use crate::trace;

/// A runner yields its thread after this long. Otherwise handlers that never wait would keep the driver from sending
/// acknowledgements and renewals.
const LONGEST_TURN: Duration = Duration::from_micros(250);

pub(super) struct Runner {
    engine: Arc<Engine>,
    /// Freed on drop, so that an abort or a panic cannot leak it.
    slot: Option<SlotId>,
}

impl Runner {
    pub fn start(engine: Arc<Engine>, run: Run) -> impl Future<Output = ()> {
        Self { engine, slot: Some(run.slot) }.work(run)
    }

    async fn work(mut self, mut run: Run) {
        let slot = run.slot;
        let mut turn_began = Instant::now();
        let mut run_began = turn_began;
        loop {
            let route = run.route;
            let answers = self.run_traced(run).await;
            let now = Instant::now();
            let took = now - std::mem::replace(&mut run_began, now);
            self.engine.metrics.ran(route, took);
            let next = self.update(|state| {
                state.chunks.observe(1, took);
                state.finish(slot, answers, now)
            });
            let Some(next) = next else { break };
            run = next;
            if now - turn_began > LONGEST_TURN {
                tokio::task::yield_now().await;
                turn_began = Instant::now();
                run_began = turn_began;
            } else {
                consume_budget().await;
            }
        }
        self.slot = None;
    }

    pub async fn start_chunk(engine: Arc<Engine>, chunk: Arc<Chunk>) {
        let mut runner = Self { engine, slot: None };
        if let Some(run) = runner.work_through(&chunk).await {
            runner.work(run).await;
        }
    }

    /// If a handler has waited, this ends with that run, and gives its slot's next.
    async fn work_through(&mut self, chunk: &Arc<Chunk>) -> Option<Run> {
        let mut turn_began = Instant::now();
        loop {
            let (mut runs, mut took, mut now) = (0, Duration::ZERO, Instant::now());
            while let Some(run) = chunk.next_run() {
                let (slot, route, began) = (run.slot, run.route, now);
                self.slot = Some(slot);
                let (answers, has_waited) = {
                    let mut running = pin!(self.run_traced(run));
                    match poll_immediate(&mut running).await {
                        Some(answers) => (answers, false),
                        None => {
                            self.update(|state| state.leave_chunk(chunk, slot, Instant::now()));
                            (running.await, true)
                        }
                    }
                };
                now = Instant::now();
                self.engine.metrics.ran(route, now - began);
                if has_waited {
                    let next = self.update(|state| state.finish(slot, answers, now));
                    self.slot = next.as_ref().map(|run| run.slot);
                    return next;
                }
                chunk.add_answers(slot, answers);
                (self.slot, runs, took) = (None, runs + 1, took + (now - began));
                // A handler that finds Tokio's budget spent would wait.
                if !has_budget_remaining() {
                    tokio::task::yield_now().await;
                    now = Instant::now();
                }
            }
            let has_more = self.update(|state| {
                state.chunks.observe(runs, took);
                state.finish_chunk(chunk, now)
            });
            if !has_more {
                return None;
            } else if now - turn_began > LONGEST_TURN {
                tokio::task::yield_now().await;
                turn_began = Instant::now();
            }
        }
    }

    #[inline]
    async fn run_traced(&self, run: Run) -> Answers {
        let span = trace::processing(self.engine.router.queue(), &run.messages);
        if span.is_disabled() { self.run(run).await } else { Box::pin(self.run_in(span, run)).await }
    }

    async fn run_in(&self, span: Span, run: Run) -> Answers {
        let answers = self.run(run).instrument(span.clone()).await;
        if let Some(failure) = answers.iter().find_map(|answer| answer.as_ref().err()) {
            span.record("otel.status_code", "error").record("error.type", kind_label(failure.kind()));
        }
        answers
    }

    async fn run(&self, Run { slot, route, mut messages }: Run) -> Answers {
        if messages.iter().any(|cx| cx.routed.is_unique)
            && !self.engine.read(|state| state.policy.ack_before)
            && let Err(verdict) = Box::pin(give_up_keys(&self.engine.source, &messages)).await
        {
            self.update(|state| state.postpone(slot, &verdict));
            return Answers::new();
        }
        match &self.engine.router.routes()[route] {
            Route::Batch(_, decode) => {
                let batch = decode(messages.into_vec());
                if batch.decoding.iter().any(Result::is_err) {
                    self.update(|state| state.drop_undecodable(slot, batch.decoding, Instant::now()));
                }
                batch.run.await.into()
            }
            // Boxed, so that these rarer styles do not enlarge every runner's future.
            Route::Single(Style::ManualAck, _) => {
                smallvec![Box::pin(self.run_with_ack(slot, messages.remove(0))).await]
            }
            Route::Single(Style::Blocking, _) => smallvec![Box::pin(self.run_blocking(slot, messages.remove(0))).await],
            Route::Single(Style::Async, _) => smallvec![self.engine.router.call(messages.remove(0)).await],
        }
    }

    /// A layer, such as a timeout, can answer while the thread still runs. The slot then stays taken until the thread
    /// ends, which it shows by dropping the sender.
    async fn run_blocking(&self, slot: SlotId, mut cx: Context) -> Answer {
        let (sender, mut thread_ended) = AckSender::new();
        let sender = Arc::new(sender);
        cx.ack_sender = Some(sender.clone());
        let answer = self.engine.router.call(cx.clone()).await;
        drop(sender.take());
        if unconstrained(&mut thread_ended).now_or_never().is_some() {
            return answer;
        }
        self.update(|state| state.answer(slot, smallvec![answer], Instant::now()));
        cx.signal_cancellation();
        let _ = thread_ended.await;
        Ok(())
    }

    /// The run lasts until the handler has returned and its `Ack` is used or dropped. The first of the two answers counts.
    async fn run_with_ack(&self, slot: SlotId, mut cx: Context) -> Answer {
        let (sender, acked) = AckSender::new();
        let sender = Arc::new(sender);
        cx.ack_sender = Some(sender.clone());
        let mut acked = acked.fuse();
        let mut handler = pin!(self.engine.router.call(cx));
        let answer_now = |answer| self.update(|state| state.answer(slot, smallvec![answer], Instant::now()));
        let returned = tokio::select! {
            biased;
            returned = &mut handler => returned,
            Ok(answer) = &mut acked => {
                answer_now(answer);
                return handler.await;
            }
        };
        // The sender is still there if a bad payload or a layer kept the handler from being called.
        drop(sender.take());
        if returned.is_err() {
            // Without `unconstrained`, a task that has spent its Tokio budget would miss an answer that has arrived.
            unconstrained(acked).now_or_never().and_then(Result::ok).map(answer_now);
            return returned;
        }
        let dropped = || Err(Failure::retry("the `Ack` handle was dropped without being used"));
        if futures_util::future::FusedFuture::is_terminated(&acked) {
            return dropped();
        }
        acked.await.unwrap_or_else(|_| dropped())
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.engine.state.lock();
        let result = change(&mut state);
        let needs_driver = state.needs_driver();
        drop(state);
        if needs_driver {
            self.engine.wake_driver.notify_one();
        }
        result
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        if let Some(slot) = self.slot {
            self.update(|state| state.abandon(slot));
        }
    }
}
