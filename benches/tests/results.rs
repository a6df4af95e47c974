//! Every benchmark on ranks that are threads, and the forms of a saved run.

use std::time::Duration;

use railmpi_benches::{BENCHMARKS, Plan, Run, comparison, plot, table};

const SAVED: &str = include_str!("version-1.json");

#[test]
fn every_benchmark_passes_its_checks_with_a_rank_outside_the_pair() {
    let points = railmpi::test(3, |world| {
        let (plan, mut points) = (Plan { only: Vec::new(), max_size: 8, time: Duration::ZERO }, Vec::new());
        plan.measure(world, |progress| points.push(progress.point)).unwrap();
        Ok(points)
    });
    assert_eq!(points.iter().map(Vec::len).collect::<Vec<_>>(), [BENCHMARKS.len(), 0, 0]);
    assert!(points[0].iter().all(|point| point.transport == "sm" && point.value.is_finite()));
}

#[test]
fn a_file_of_version_1_stays_readable_and_a_later_one_is_refused() {
    let run = Run::from_json(SAVED).unwrap();
    assert_eq!(Run::from_json(&run.to_json()).unwrap(), run);
    assert!(run.to_csv().starts_with("benchmark,transport,bytes,value,unit\nlatency,sm,8,0.25,us\n"));
    assert!(Run::from_json(r#"{"version": 2}"#).unwrap_err().to_string().contains("format 2"));
}

#[test]
fn each_transport_gets_a_column_and_a_curve() {
    let run = Run::from_json(SAVED).unwrap();
    assert!(
        table(&run)
            .contains("   bytes        sm       tcp\n       8     0.250      4.00\n      2K     0.500         -\n")
    );
    assert_eq!(plot(&run, &["latency".into()]).unwrap().matches("<polyline").count(), 2);
    assert_eq!(plot(&run, &["overlap".into()]), None);
}

#[test]
fn less_time_and_more_bandwidth_are_both_speed_ups() {
    let old = Run::from_json(SAVED).unwrap();
    let mut new = old.clone();
    (new.points[0].value, new.points[3].value) = (0.125, 16_000.0);
    assert_eq!(comparison(&old, &new).unwrap().matches("2.00x").count(), 2);
}
