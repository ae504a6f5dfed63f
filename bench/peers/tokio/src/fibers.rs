//! The fiber workloads, with a task for each fiber.
use super::{compute_mean_ns, increment_counter, prevent_merging};
use super::{CALLBACK_COUNT, COUNTER, FINISHED, ROUND_TRIP_COUNT};
use std::future::Future;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;
use tokio::runtime::{Builder, Handle};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, JoinSet};

const SPAWN_BATCH_SIZE: usize = 1000;
const SPAWN_BATCH_COUNT: usize = 1000;
const SPAWN_COUNT: usize = SPAWN_BATCH_SIZE * SPAWN_BATCH_COUNT;
const YIELDING_FIBER_COUNT: usize = 100;
const YIELDS_PER_FIBER: usize = 50_000;
const YIELD_COUNT: usize = YIELDING_FIBER_COUNT * YIELDS_PER_FIBER;
const QUEUE_ROUND_TRIP_COUNT: usize = 1_000_000;
const AWAIT_COUNT: usize = 1_000_000;

const COUNTER_SPAWNERS: [fn() -> JoinHandle<()>; CALLBACK_COUNT] =
    instantiate_callbacks!(spawn_counter);
const SET_SPAWNERS: [fn(&mut JoinSet<()>); CALLBACK_COUNT] = instantiate_callbacks!(spawn_in_set);
const REMOTE_SPAWNERS: [fn(&Handle); CALLBACK_COUNT] = instantiate_callbacks!(spawn_remotely);
const YIELDER_SPAWNERS: [fn() -> JoinHandle<()>; CALLBACK_COUNT] =
    instantiate_callbacks!(spawn_yielder);
const INCREMENTS: [fn(usize) -> usize; CALLBACK_COUNT] = instantiate_callbacks!(increment_value);

/// Runs `future` as a task, which is woken faster than the future of `block_on`. The runtime has
/// no I/O or time driver, because polling those would slow it down.
fn run_task<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> T {
    let runtime = Builder::new_current_thread().build().unwrap();
    runtime.block_on(runtime.spawn(future)).unwrap()
}

fn check_counter(expected_count: usize) {
    assert_eq!(COUNTER.0.load(Relaxed), expected_count);
}

async fn count_task<const INDEX: usize>() {
    prevent_merging::<INDEX>();
    increment_counter();
}

fn spawn_counter<const INDEX: usize>() -> JoinHandle<()> {
    tokio::spawn(count_task::<INDEX>())
}

fn spawn_in_set<const INDEX: usize>(set: &mut JoinSet<()>) {
    set.spawn(count_task::<INDEX>());
}

fn spawn_remotely<const INDEX: usize>(runtime: &Handle) {
    runtime.spawn(async {
        prevent_merging::<INDEX>();
        if increment_counter() % SPAWN_BATCH_SIZE == 0 {
            FINISHED.wait();
        }
    });
}

async fn run_joined_batch() {
    let spawn_task = |i: usize| COUNTER_SPAWNERS[i % CALLBACK_COUNT]();
    for task in (0..SPAWN_BATCH_SIZE).map(spawn_task).collect::<Vec<_>>() {
        task.await.unwrap()
    }
}

async fn run_set_batch() {
    let mut set = JoinSet::new();
    for i in 0..SPAWN_BATCH_SIZE {
        SET_SPAWNERS[i % CALLBACK_COUNT](&mut set)
    }
    while let Some(result) = set.join_next().await {
        result.unwrap()
    }
}

/// The first batch is a warm-up.
async fn measure_batches<F: Future>(run_batch: impl Fn() -> F) -> f64 {
    run_batch().await;
    let start_time = Instant::now();
    for _ in 0..SPAWN_BATCH_COUNT {
        run_batch().await;
    }
    check_counter(SPAWN_COUNT + SPAWN_BATCH_SIZE);
    compute_mean_ns(start_time, SPAWN_COUNT)
}

fn start_other_runtime() -> Handle {
    let runtime = Builder::new_current_thread().build().unwrap();
    let handle = runtime.handle().clone();
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    handle
}

fn measure_remote_spawns() -> f64 {
    let runtime = start_other_runtime();
    run_task(measure_batches(move || {
        for i in 0..SPAWN_BATCH_SIZE {
            REMOTE_SPAWNERS[i % CALLBACK_COUNT](&runtime)
        }
        std::future::ready(FINISHED.wait())
    }))
}

fn spawn_yielder<const INDEX: usize>() -> JoinHandle<()> {
    tokio::spawn(async {
        for _ in 0..YIELDS_PER_FIBER {
            prevent_merging::<INDEX>();
            increment_counter();
            tokio::task::yield_now().await
        }
        assert!(
            COUNTER.0.load(Relaxed) > YIELD_COUNT / 2,
            "the tasks did not alternate"
        )
    })
}

async fn measure_yields() -> f64 {
    let start_time = Instant::now();
    let spawn_task = |i: usize| YIELDER_SPAWNERS[i % CALLBACK_COUNT]();
    let tasks: Vec<_> = (0..YIELDING_FIBER_COUNT).map(spawn_task).collect();
    for task in tasks {
        task.await.unwrap()
    }
    check_counter(YIELD_COUNT);
    compute_mean_ns(start_time, YIELD_COUNT)
}

fn increment_value<const INDEX: usize>(value: usize) -> usize {
    prevent_merging::<INDEX>();
    value + 1
}

/// The responder runs on `other_runtime`, or else on the caller's runtime.
async fn measure_round_trips(other_runtime: Option<Handle>, count: usize) -> f64 {
    let (request_sender, mut requests) = mpsc::channel::<usize>(1);
    let (response_sender, mut responses) = mpsc::channel(1);
    let runtime = other_runtime.unwrap_or_else(Handle::current);
    runtime.spawn(async move {
        while let Some(value) = requests.recv().await {
            let response = INCREMENTS[value % CALLBACK_COUNT](value);
            response_sender.send(response).await.unwrap()
        }
    });
    let (start_time, mut value) = (Instant::now(), 0);
    for _ in 0..count {
        request_sender.send(value).await.unwrap();
        value = responses.recv().await.unwrap()
    }
    assert_eq!(value, count);
    compute_mean_ns(start_time, count)
}

/// The value of a promise is the next promise to complete.
struct Promise(oneshot::Sender<Promise>);

async fn exchange_promises(mut other_promise: Promise) {
    while COUNTER.0.load(Relaxed) < AWAIT_COUNT {
        increment_counter();
        let (sender, receiver) = oneshot::channel();
        assert!(other_promise.0.send(Promise(sender)).is_ok());
        match receiver.await {
            Ok(promise) => other_promise = promise,
            Err(_) => return,
        }
    }
}

async fn measure_awaits() -> f64 {
    let start_time = Instant::now();
    let (sender, receiver) = oneshot::channel();
    let other_task = tokio::spawn(exchange_promises(Promise(sender)));
    exchange_promises(receiver.await.unwrap()).await;
    other_task.await.unwrap();
    check_counter(AWAIT_COUNT);
    compute_mean_ns(start_time, AWAIT_COUNT)
}

pub fn run_workload(name: &str) -> f64 {
    match name {
        "fiber_spawn" => run_task(measure_batches(run_joined_batch)),
        "fiber_scope" => run_task(measure_batches(run_set_batch)),
        "fiber_spawn_remote" => measure_remote_spawns(),
        "fiber_yield" => run_task(measure_yields()),
        "fiber_await" => run_task(measure_awaits()),
        "fiber_queue" => run_task(measure_round_trips(None, QUEUE_ROUND_TRIP_COUNT)),
        "fiber_queue_remote" => run_task(measure_round_trips(
            Some(start_other_runtime()),
            ROUND_TRIP_COUNT,
        )),
        _ => panic!("unknown workload '{name}'"),
    }
}
