//! The Rust source of what Open MPI's header names by address: the predefined objects, and the predefined callbacks.

use std::fmt::Write;

use crate::Abi;
use crate::constant::groups;

/// A program may hold its own copy of an object, which is as long as Open MPI's.
fn bytes(c_type: &str) -> usize {
    match c_type {
        "MPI_Comm" | "MPI_Datatype" | "MPI_Session" | "MPI_Win" => 512,
        "MPI_Errhandler" => 1024,
        "MPI_File" => 1536,
        "MPI_Op" => 2048,
        _ => 256,
    }
}

pub(crate) fn objects() -> String {
    let mut text = String::new();
    let mut addresses: [Option<String>; 256] = [const { None }; 256];
    for group in groups() {
        for constant in &group.constants {
            let value = constant.text(Abi::OpenMpi);
            if let Some((symbol, id)) = constant.object().zip(constant.number(Abi::OpenMpi)) {
                if addresses[id as usize].replace(format!("(&raw const {symbol}).cast()")).is_none() {
                    let bytes = bytes(group.c_type);
                    writeln!(text, "#[unsafe(no_mangle)] static mut {symbol}: Object<{bytes}> = Object([0; _]);")
                        .unwrap();
                }
            } else if value.starts_with("OMPI_C_") {
                let duty = ["DUP", "NULL_COPY", "NULL_DELETE"].into_iter().find(|duty| value.contains(duty));
                writeln!(text, "callback!({} {value});", duty.expect("a callback is one of these")).unwrap();
            }
        }
    }
    let address = |(id, address): (usize, Option<String>)| {
        address.unwrap_or(format!("std::ptr::without_provenance(odd({id}))")) + ",\n"
    };
    let addresses: String = addresses.into_iter().enumerate().map(address).collect();
    format!("{text}static PREDEFINED: Addresses = Addresses([\n{addresses}]);\n")
}
