//! Every algorithm against a serial reference, with all ranks in one thread under a seeded scheduler.

mod data;
mod inter;
mod movement;
mod reductions;
mod rules;
mod world;
