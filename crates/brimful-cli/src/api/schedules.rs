use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};

use super::openapi::{Api, Operation};
use super::problem::Problem;
use super::publish::{Id, within_timeout};
use super::request::path;
use super::scopes::Caller;
use crate::schedules::SchedulesView;
use crate::server::Server;

pub(super) fn routes(api: Api) -> Api {
    let list_operation = Operation::new("listSchedules", "Every schedule, with its last and next ticks");
    let run_operation = Operation::new("runSchedule", "Publishes a schedule's message now, apart from its ticks");
    api.add(Method::GET, "/v1/schedules", list, list_operation.gives::<SchedulesView>(200)).add(
        Method::POST,
        "/v1/schedules/{name}/run",
        run,
        run_operation.gives::<Id>(202),
    )
}

async fn list(State(server): State<Arc<Server>>, caller: Caller) -> Json<SchedulesView> {
    let schedules = server.schedules();
    let readable: Vec<_> = schedules.values().filter(|it| caller.may_read(&it.queue_name)).collect();
    Json(SchedulesView::read(readable).await)
}

async fn run(State(server): State<Arc<Server>>, mut parts: Parts) -> Result<(StatusCode, Json<Id>), Problem> {
    let (name, schedules): (String, _) = (path(&mut parts).await?, server.schedules());
    let detail = || format!("the settings have no schedule {name:?}; add it under `schedules`");
    let found = schedules.get(&name).ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, detail()))?;
    let id = within_timeout(found.queue.run_schedule(&found.schedule), &[]).await?;
    Ok((StatusCode::ACCEPTED, Json(Id { id, duplicate: false })))
}
