use railmpi::{Comm, ErrorKind, File, Lock, Op, Result, test};

use crate::padded;

fn use_window(world: &Comm) -> Result<()> {
    let (me, mut window, mut seen) = (world.rank(), world.window::<usize>(3)?, [9; 3]);
    window.fence(|epoch| {
        epoch.put(&[me + 1], 1 - me, 0)?;
        epoch.accumulate(&[5], Op::SUM, 0, 1)
    })?;
    window.lock(1 - me, Lock::Exclusive, |epoch| {
        assert_eq!(epoch.compare_and_swap(0, 4, 1 - me, 2)?, 0);
        assert_eq!((epoch.fetch_and(1, Op::SUM, 1 - me, 2)?, epoch.swap(7, 1 - me, 2)?), (4, 5));
        assert_eq!(epoch.put(&[0; 2], 1 - me, 2).unwrap_err().kind(), ErrorKind::InvalidArgument);
        Ok(())
    })?;
    window.lock_all(|epoch| epoch.get(&mut seen, 1 - me, 0))?;
    assert_eq!(seen, [me + 1, 10 * me, 7]);
    window.free()
}

#[test]
fn a_window_takes_copies_and_atomics() {
    test(2, use_window);
}

#[test]
#[cfg(feature = "tcp")]
fn a_window_works_without_shared_memory() {
    railmpi::Builder::new().param("btl", "self,tcp").test(2, use_window);
}

#[test]
fn a_file_holds_what_all_ranks_have_written() {
    let path = std::env::temp_dir().join(format!("railmpi-api-{}", std::process::id()));
    let removed = path.clone();
    test(3, move |world| {
        assert_eq!(File::open(world, path.with_extension("missing")).unwrap_err().kind(), ErrorKind::NotFound);
        let (me, mut file, mut read) = (world.rank(), File::create(world, &path)?, [padded(0); 7]);
        file.write_ordered(&[padded(me)])?;
        file.write_at_all(&[padded(me + 3)], 17 * (me as u64 + 3))?;
        file.close()?;
        let mut file = File::open(world, &path)?;
        assert_eq!((file.size()?, file.read_at_all(&mut read, 0)?), (17 * 6, 6));
        assert_eq!(read, [0, 1, 2, 3, 4, 5, 0].map(padded));
        file.close()
    });
    std::fs::remove_file(removed).unwrap();
}
