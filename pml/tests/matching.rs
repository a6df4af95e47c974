//! The two matching queues against a plain list, deep enough to build and drop their indexes.

use proptest::prelude::*;
use railmpi_pml::matching::{ANY, Posted, Selector, Unexpected};

#[derive(Clone, Debug)]
enum Step {
    Push(Selector),
    Take(Selector),
    Withdraw(usize),
    Drain,
}

/// Steps in which what is pushed, and what is looked for, count up from these numbers.
fn steps(pushed: i32, sought: i32) -> impl Strategy<Value = Vec<Step>> {
    let selector = |least: i32| (least..4, least..6).prop_map(|(source, tag)| Selector { source, tag });
    let step = prop_oneof![
        50 => selector(pushed).prop_map(Step::Push),
        40 => selector(sought).prop_map(Step::Take),
        9 => (0..300usize).prop_map(Step::Withdraw),
        1 => Just(Step::Drain),
    ];
    prop::collection::vec(step, 0..400)
}

fn name(number: &usize) -> Option<u128> {
    Some(*number as u128)
}

fn accepts(wanted: Selector, label: Selector) -> bool {
    [ANY, label.source].contains(&wanted.source) && [ANY, label.tag].contains(&wanted.tag)
}

fn take(list: &mut Vec<(Selector, usize)>, is_it: impl Fn(Selector, usize) -> bool) -> Option<usize> {
    list.iter().position(|(selector, number)| is_it(*selector, *number)).map(|place| list.remove(place).1)
}

proptest! {
    #[test]
    fn an_arrival_takes_the_oldest_receive_that_accepts_it(steps in steps(ANY, 0)) {
        let (mut queue, mut list) = (Posted::default(), Vec::new());
        for (number, step) in steps.into_iter().enumerate() {
            match step {
                Step::Push(wanted) => {
                    queue.push(wanted, number);
                    list.push((wanted, number));
                }
                Step::Take(label) => assert_eq!(queue.take(label), take(&mut list, |wanted, _| accepts(wanted, label))),
                Step::Withdraw(it) => assert_eq!(queue.withdraw(it as u128, name), take(&mut list, |_, n| n == it)),
                Step::Drain => list.drain(..).for_each(|(_, oldest)| assert_eq!(queue.withdraw(oldest as u128, name), Some(oldest))),
            }
            assert!(queue.selectors().eq(list.iter().map(|(wanted, _)| *wanted)));
        }
    }

    #[test]
    fn a_receive_takes_the_oldest_message_that_it_accepts(steps in steps(0, ANY)) {
        let (mut queue, mut list) = (Unexpected::default(), Vec::new());
        for (number, step) in steps.into_iter().enumerate() {
            match step {
                Step::Push(label) => {
                    queue.push(label, number);
                    list.push((label, number));
                }
                Step::Take(wanted) => {
                    let expected = take(&mut list, |label, _| accepts(wanted, label));
                    assert_eq!((queue.peek(wanted).copied(), queue.take(wanted)), (expected, expected));
                }
                Step::Withdraw(it) => assert_eq!(queue.withdraw(it as u128, name), take(&mut list, |_, n| n == it)),
                Step::Drain => list.drain(..).for_each(|(_, oldest)| assert_eq!(queue.withdraw(oldest as u128, name), Some(oldest))),
            }
            assert!(queue.iter().eq(list.iter().map(|(_, number)| number)));
        }
    }
}
