//! Datatypes as a peer describes them. One that decodes must stay within the bounds that it claims.

#![no_main]

use railmpi_datatype::{Buffer, Datatype};
use railmpi_fuzz::Guarded;

const MOST: usize = 1 << 16;

fn measures(ty: &Datatype) -> (usize, [isize; 4]) {
    (ty.size(), [ty.lb(), ty.extent(), ty.true_lb(), ty.true_extent()])
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(ty) = Datatype::decode(bytes) else { return };
    let mut again = Vec::new();
    ty.encode(&mut again);
    assert_eq!(measures(&Datatype::decode(&again).unwrap()), measures(&ty));

    let (len, mut seen) = (ty.size().min(MOST), 0);
    ty.blocks(ty.size() - len, len, &mut |at, run| {
        let start = at as i128 - ty.true_lb() as i128;
        assert!(start >= 0 && start + run as i128 <= ty.true_extent() as i128, "a run lies outside the true bounds");
        seen += run;
    });
    assert_eq!(seen, len);

    if ty.true_extent() as usize <= MOST {
        let mut memory = Guarded::new(ty.true_extent() as usize);
        // SAFETY: the memory spans the type's true bounds.
        unsafe { Buffer::new(memory.base().wrapping_offset(ty.true_lb().wrapping_neg()), 1, &ty) }
            .unpack(0, &vec![1; len]);
    }
});
