//! The check of debug builds that both ends of a message agree on its numbers.

use railmpi::{Any, Comm, ErrorKind, Layout, Result, test};

use crate::{Padded, padded};

type Call<T> = fn(&Comm, Vec<T>) -> Result<()>;

const SENDS: [Call<f64>; 7] = [
    |world, data| world.send(&data, 1, 7),
    |world, data| world.send_buffered(&data, 1, 7),
    |world, data| world.start_send_synchronous(data, 1, 7)?.wait().map(drop),
    |world, data| world.scope(|scope| scope.send(&data, 1, 7)),
    |world, data| world.persistent_send(data, 1, 7)?.start()?.wait().map(drop),
    |world, data| world.send_part(&data, &Layout::strided(0..1, 1, data.len())?, 1, 7),
    |world, data| world.exchange(&data, 1, &mut [0u8], None, 7).map(drop),
];

const RECEIVES: [Call<i32>; 7] = [
    |world, mut into| world.recv(&mut into, 0, 7).map(drop),
    |world, _| world.recv_vec::<i32>(Any, Any).map(drop),
    |world, into| world.start_recv(into, Any, 7)?.wait().map(drop),
    |world, mut into| world.scope(|scope| scope.recv(&mut into, 0, 7).map(drop)),
    |world, into| world.persistent_recv(into, 0, 7)?.start()?.wait().map(drop),
    |world, mut into| {
        Layout::strided(0..1, 1, into.len()).and_then(|all| world.recv_part(&mut into, &all, 0, 7)).map(drop)
    },
    |world, mut into| world.exchange(&[0u8], None, &mut into, 0, 7).map(drop),
];

#[test]
fn f64_received_as_i32_is_an_error_in_every_kind_of_call() {
    test(2, |world| {
        for len in [1, 50_000] {
            for (send, receive) in SENDS.into_iter().zip(RECEIVES) {
                if world.rank() == 0 {
                    send(world, vec![1.5; len])?;
                } else {
                    let error = receive(world, vec![0; 2 * len]).unwrap_err();
                    assert_eq!(error.kind(), ErrorKind::WrongType);
                    assert!(
                        error.to_string().contains("rank 0 with tag 7 holds f64, and is received as i32"),
                        "{error}"
                    );
                }
            }
        }
        Ok(())
    });
}

#[test]
fn another_grouping_or_sign_or_mere_bytes_are_no_error() {
    test(1, |world| {
        world.exchange(&[[1.5f64; 3]; 2], 0, &mut [0f64; 6], 0, 0)?;
        world.exchange(&[padded(1)], 0, &mut [(0u8, [0f64; 2])], 0, 0)?;
        world.exchange(&[1usize], 0, &mut [0i64], 0, 0)?;
        world.exchange(&[1.5f32], 0, &mut [0u8; 4], 0, 0)?;
        world.exchange(&[0u8; 4], 0, &mut [0f32], 0, 0)?;
        let error = world.exchange(&[padded(1)], 0, &mut [Padded::<u64>::default()], 0, 0).unwrap_err();
        assert!(error.to_string().contains("holds u8 and f64, and is received as u8 and u64"), "{error}");
        Ok(())
    });
}

#[test]
fn receives_that_finish_out_of_order_are_not_blamed_for_each_others_messages() {
    test(1, |world| {
        let (first, second) = (world.start_recv(vec![0i32; 2], 0, 0)?, world.start_recv(vec![0f64], 0, 0)?);
        let bytes = world.start_recv(vec![0u8; 8], 0, 0)?;
        world.send(&[1i32, 2], 0, 0)?;
        world.send(&[1.5f64], 0, 0)?;
        world.send(&[3u64], 0, 0)?;
        bytes.wait()?;
        assert_eq!((second.wait()?.0, first.wait()?.0), (vec![1.5], vec![1, 2]));
        Ok(())
    });
}
