//! Every benchmark on ranks that are threads, and the forms of a saved run.

use std::time::Duration;

use railmpi_benches::{BENCHMARKS, Plan, Point, Run, comparison, plot, table};

const SAVED: &str = include_str!("version-1.json");

#[test]
fn every_benchmark_passes_its_checks_with_a_rank_outside_the_pair() {
    let points = railmpi::test(3, |world| {
        let (plan, mut points) = (Plan { only: Vec::new(), max_size: 8, time: Duration::ZERO }, Vec::new());
        plan.measure(world, |progress| points.push(progress.point)).unwrap();
        Ok(points)
    });
    let runs = Vec::from_iter(points.into_iter().map(|passes| Run::new(3, passes)));
    assert_eq!(runs.iter().map(|run| run.points.len()).collect::<Vec<_>>(), [BENCHMARKS.len(), 0, 0]);
    for point in &runs[0].points {
        let [low, high] = point.spread.unwrap();
        assert!(point.transport == "sm" && high.is_finite() && (low..=high).contains(&point.value), "{point:?}");
    }
    assert_eq!(Run::from_json(&runs[0].to_json()).unwrap().points.len(), BENCHMARKS.len());
}

#[test]
fn ranks_that_outnumber_their_cores_are_warned_of() {
    // Threads inherit it.
    let mut one_core = rustix::thread::CpuSet::new();
    one_core.set(rustix::thread::sched_getcpu());
    rustix::thread::sched_setaffinity(None, &one_core).unwrap();
    let mut points = railmpi::test(2, |world| {
        let plan = Plan { only: vec!["latency".into()], max_size: 8, time: Duration::from_millis(40) };
        let mut points = Vec::new();
        plan.measure(world, |progress| points.push(progress.point)).unwrap();
        Ok(points)
    });
    let shown = table(&Run::new(2, points.swap_remove(0)));
    assert!(shown.contains("%!\n") && shown.contains("wait for a core during 1 of 1 points"), "{shown}");
}

#[test]
fn a_file_of_version_1_stays_readable_and_a_later_one_is_refused() {
    let run = Run::from_json(SAVED).unwrap();
    assert_eq!(Run::from_json(&run.to_json()).unwrap(), run);
    assert!(
        run.to_csv().starts_with("benchmark,transport,bytes,value,unit,low,high,waited\nlatency,sm,8,0.25,us,,,\n")
    );
    assert!(Run::from_json(r#"{"version": 3}"#).unwrap_err().to_string().contains("format 3"));
}

#[test]
fn each_transport_gets_a_column_and_a_curve() {
    let run = Run::from_json(SAVED).unwrap();
    assert!(
        table(&run)
            .contains("   bytes        sm       tcp\n       8     0.250      4.00\n      2K     0.500         -\n")
    );
    assert_eq!(plot(&run, &["latency".into()]).unwrap().lines().filter(|line| ["sm", "tcp"].contains(line)).count(), 2);
    assert_eq!(plot(&run, &["overlap".into()]), None);
}

#[test]
fn less_time_and_more_bandwidth_are_both_speed_ups() {
    let old = Run::from_json(SAVED).unwrap();
    let mut new = old.clone();
    (new.points[0].value, new.points[3].value) = (0.125, 16_000.0);
    assert_eq!(comparison(&old, &new).unwrap().matches("2.00x?").count(), 2);
}

/// The last word about a latency that has had these passes in two runs.
fn verdict(old: [f64; 3], new: [f64; 3], waited: f64) -> String {
    let latency = Run::from_json(SAVED).unwrap().points.swap_remove(0);
    let pass = |value| Point { value, waited: Some(waited), ..latency.clone() };
    let [old, new] = [old, new].map(|values| Run::new(2, values.map(pass).into()));
    comparison(&old, &new).unwrap().lines().nth(1).unwrap().rsplit(' ').next().unwrap().into()
}

#[test]
fn a_difference_is_called_only_beyond_both_spreads_and_on_a_quiet_machine() {
    assert_eq!(verdict([2.0, 1.9, 2.2], [1.0, 1.1, 0.9], 0.0), "2.00x");
    assert_eq!(verdict([1.0, 1.1, 0.9], [2.0, 1.9, 2.2], 0.0), "0.50x");
    assert_eq!(verdict([2.0, 1.0, 2.2], [1.0, 1.1, 0.9], 0.0), "~");
    assert_eq!(verdict([1.02; 3], [1.0; 3], 0.0), "~");
    assert_eq!(verdict([2.0, 1.9, 2.2], [1.0, 1.1, 0.9], 0.4), "busy");
}
