use std::collections::BTreeMap;

use railmpi::{Any, ErrorKind, test};
use serde::{Deserialize, Serialize};

/// Only a format that describes itself can read this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Order {
    Work {
        name: String,
        weights: BTreeMap<String, f64>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        urgent: Option<bool>,
    },
    Stop,
    #[serde(skip_serializing)]
    Secret,
}

fn order(seed: usize) -> Order {
    let weights = (0..seed).map(|key| (key.to_string(), 0.1 * key as f64)).collect();
    Order::Work { name: "\u{e9}".repeat(5000 * seed), weights, urgent: (seed == 1).then_some(true) }
}

#[test]
fn values_travel_in_messages_and_collectives() {
    test(3, |world| {
        let (me, all) = (world.rank(), [0, 1, 2].map(order));
        match me {
            0 => world.send_value(&all[..], 1, 4)?,
            1 => {
                assert_eq!(world.recv_value::<Vec<Order>>(Any, Any).map(|(got, it)| (got, it.tag))?, (all.to_vec(), 4))
            }
            _ => {}
        }
        let mut shared = if me == 2 { order(2) } else { Order::Stop };
        world.broadcast_value(&mut shared, 2)?;
        assert_eq!(shared, order(2));
        assert_eq!(world.gather_values(&order(me), 1)?, if me == 1 { &all[..] } else { &[] });
        assert_eq!(world.all_gather_values(&order(me))?, all);
        assert_eq!(world.scatter_values(if me == 1 { &all[..] } else { &[] }, 1)?, order(me));
        assert_eq!(world.all_to_all_values(&[(me, 0), (me, 1), (me, 2)])?, [(0, me), (1, me), (2, me)]);
        Ok(())
    });
}

#[test]
fn a_message_that_is_no_such_value_is_an_error_that_names_the_type() {
    test(1, |world| {
        let nested = [0x81; 100_000];
        let endless = [0x9b, 0x7f, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff];
        for bytes in [&[0x61, b'a'][..], &[0x80, 0], &[0xff], &[], &nested, &endless] {
            world.send_buffered(bytes, 0, 0)?;
            let error = world.recv_value::<Vec<Order>>(0, 0).unwrap_err();
            assert!(error.kind() == ErrorKind::WrongType && error.to_string().contains("Order"), "{error}");
        }
        assert_eq!(world.recv_value::<u8>(None, 0).unwrap_err().kind(), ErrorKind::InvalidArgument);
        Ok(())
    });
}

#[test]
fn a_value_that_cannot_be_serialized_fails_its_collective_on_all_ranks() {
    let errors = test(2, |world| {
        let mut mine = if world.rank() == 0 { Order::Secret } else { Order::Stop };
        let outcomes = [
            world.all_gather_values(&mine).map(drop),
            world.scatter_values(&[Order::Stop], 0).map(drop),
            world.broadcast_value(&mut mine, 0),
        ];
        Ok(outcomes.map(|outcome| outcome.unwrap_err().kind()))
    });
    assert_eq!(errors, [[ErrorKind::InvalidArgument; 3], [ErrorKind::WrongType; 3]]);
}
