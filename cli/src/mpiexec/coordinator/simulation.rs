//! A coordinator and a tree of relays in one process, whose agents only pretend to run ranks.

use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use super::{Action, Coordinator, Site};
use crate::mpiexec::binding::Shape;
use crate::mpiexec::hosts::Host;
use crate::mpiexec::options::{Options, Program};
use crate::mpiexec::protocol::{Addressed, AgentId, Order, Report, Signed};
use crate::mpiexec::tree::relay::Relay;
use crate::mpiexec::tree::starter::{Method, Tool};
use crate::mpiexec::tree::{Tree, Way};

pub struct Simulation {
    pub coordinator: Coordinator,
    tree: Tree,
    relays: Vec<Relay>,
    /// The agents whose relays have messages.
    busy: VecDeque<AgentId>,
    now: Instant,
    /// The orders that have reached each agent, but for those that start others.
    pub delivered: Vec<Vec<Order>>,
    /// The reports that have reached the coordinator.
    pub heard: usize,
    pub said: Vec<String>,
}

fn site(hosts: Vec<Host>) -> Site {
    Site { hosts, method: Some(Method { tool: Tool::Ssh, command: Vec::new() }), ..Site::default() }
}

impl Simulation {
    /// A job that fills `hosts` other hosts, as far as its launch.
    pub fn new(hosts: u32, slots: u32, fan_out: NonZeroU32) -> Self {
        let (tree, now) = (Tree { fan_out }, Instant::now());
        let site = site((1..=hosts).map(|number| Host { name: format!("h{number}"), slots: Some(slots) }).collect());
        let mut simulation = Self {
            coordinator: Coordinator::new(Options::default(), site, tree, Vec::new(), now),
            tree,
            relays: (0..=hosts).map(|agent| Relay::new(AgentId(agent), tree)).collect(),
            busy: VecDeque::new(),
            now,
            delivered: vec![Vec::new(); hosts as usize + 1],
            heard: 0,
            said: Vec::new(),
        };
        simulation.coordinator.start(vec![Program::default()]).expect("the job fits");
        simulation.report(AgentId::HEAD, Report::Ready(Shape::default()));
        simulation.settle();
        simulation
    }

    pub fn report(&mut self, from: AgentId, report: Report) {
        if let Some(relay) = self.relays.get_mut(from.0 as usize) {
            relay.report(Way::Here, Signed { from, report });
            self.busy.push_back(from);
        }
    }

    pub fn order(&mut self, to: AgentId, message: Addressed) {
        if let Some(relay) = self.relays.get_mut(to.0 as usize) {
            relay.order(message);
            self.busy.push_back(to);
        }
    }

    pub fn wait(&mut self, time: Duration) {
        self.now += time;
        self.coordinator.advance(self.now);
        self.settle();
    }

    /// Carries messages until none is left.
    pub fn settle(&mut self) {
        loop {
            for action in std::mem::take(&mut self.coordinator.actions) {
                match action {
                    Action::Order(message) => self.order(AgentId::HEAD, message),
                    Action::Say(text) | Action::Show(text) | Action::Answer(text) => self.said.push(text),
                }
            }
            let Some(agent) = self.busy.pop_front() else { return };
            for (way, message) in std::mem::take(&mut self.relays[agent.0 as usize].down) {
                self.carry_down(agent, way, message);
            }
            for message in std::mem::take(&mut self.relays[agent.0 as usize].up) {
                let Some(parent) = self.tree.parent(agent) else {
                    self.heard += 1;
                    self.coordinator.take(message);
                    continue;
                };
                self.relays[parent.0 as usize].report(Way::Child(agent), message);
                self.busy.push_back(parent);
            }
        }
    }

    fn carry_down(&mut self, agent: AgentId, way: Option<Way>, message: Addressed) {
        match (way, message.order.clone()) {
            (Some(Way::Child(child)), _) => self.order(child, message),
            (Some(Way::Here), Order::Recruit(_, recruits)) => {
                recruits.iter().for_each(|recruit| self.report(recruit.agent, Report::Ready(Shape::default())))
            }
            (_, order) => {
                self.delivered[agent.0 as usize].push(order);
                let first = agent.0 * self.tree.fan_out.get() + 1;
                let children = (first..first + self.tree.fan_out.get()).filter(|_| way.is_none());
                children.for_each(|child| self.order(AgentId(child), message.clone()));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::mpiexec::coordinator::cluster::Cluster;
    use crate::mpiexec::hosts::list;
    use crate::mpiexec::protocol::{Fate, JobId, Phase, RankId};

    const JOB: JobId = JobId::FIRST;
    const FAN_OUT: NonZeroU32 = NonZeroU32::new(32).unwrap();
    const TREE: Tree = Tree { fan_out: FAN_OUT };

    /// Each rank puts a value, and each host gets that of rank 0 and of its neighbour.
    fn whole_job(hosts: u32, slots: u32) -> Simulation {
        let mut job = Simulation::new(hosts, slots, FAN_OUT);
        let each_host = |job: &mut Simulation, reports: &dyn Fn(std::ops::Range<u32>) -> Vec<Report>| {
            for host in 0..hosts {
                reports(host * slots..(host + 1) * slots).into_iter().for_each(|it| job.report(AgentId(host + 1), it));
            }
            job.settle();
        };
        each_host(&mut job, &|ranks| {
            let values = ranks.map(|rank| (rank.to_string(), format!("address {rank}"))).collect();
            vec![Report::Started(JOB, Ok(())), Report::Joined(JOB), Report::Fence { job: JOB, values }]
        });
        each_host(&mut job, &|ranks| {
            [0, ranks.end % (hosts * slots)].map(|rank| Report::Get { job: JOB, key: rank.to_string() }).into()
        });
        each_host(&mut job, &|ranks| {
            let exit = |number| Report::Exited(RankId { job: JOB, number }, Fate::Exited(0), Phase::Finalized);
            ranks.map(exit).chain([Report::Done(JOB)]).collect()
        });
        assert_eq!((job.coordinator.outcome(), job.said.len()), (Some(0), 0));
        job
    }

    #[test]
    fn a_fence_and_a_popular_key_reach_the_coordinator_once() {
        let job = whole_job(100, 2);
        // Ready, started, joined, done and one get for each host, the fence, an exit for each rank, and the vacancy.
        assert_eq!(job.heard, 1 + 5 * 100 + 1 + 200 + 1);
        let [Order::Launch(_), Order::Release(_), rest @ ..] = &job.delivered[50][..] else { panic!("no launch") };
        let has =
            |text: &str| rest.iter().any(|it| matches!(it, Order::Value { value: Some(value), .. } if value == text));
        assert!(has("address 0") && has("address 100"), "{rest:?}");
    }

    #[test]
    fn a_lost_agent_takes_its_subtree_along_and_is_named_once() {
        let mut job = Simulation::new(40, 1, FAN_OUT);
        job.report(AgentId::HEAD, Report::Lost(AgentId(1), "it is gone".into()));
        (2..=32).for_each(|agent| job.report(AgentId(agent), Report::Done(JOB)));
        job.wait(Duration::ZERO);
        assert_eq!((job.coordinator.outcome(), job.said), (Some(1), vec!["lost the host h1: it is gone".into()]));
    }

    #[test]
    fn a_tolerant_job_passes_its_fence_without_a_lost_subtree_and_ends_well() {
        let mut job = Simulation::new(40, 1, FAN_OUT);
        (1..=40).for_each(|agent| job.report(AgentId(agent), Report::Started(JOB, Ok(()))));
        job.report(AgentId(2), Report::Tolerant);
        (2..=32).for_each(|agent| job.report(AgentId(agent), Report::Fence { job: JOB, values: Vec::new() }));
        job.settle();
        job.report(AgentId::HEAD, Report::Lost(AgentId(1), "it is gone".into()));
        job.settle();
        let [_, Order::Gone { ranks, are_dead: true, .. }, Order::Release(_)] = &job.delivered[2][..] else {
            panic!("{:?}", job.delivered[2])
        };
        assert_eq!(ranks[..], [0, 32, 33, 34, 35, 36, 37, 38, 39]);
        for number in 1..32 {
            let exit = Report::Exited(RankId { job: JOB, number }, Fate::Exited(0), Phase::Finalized);
            [exit, Report::Done(JOB)].into_iter().for_each(|report| job.report(AgentId(number + 1), report));
        }
        job.settle();
        assert_eq!((job.coordinator.outcome(), job.said.len()), (Some(0), 1));
    }

    #[test]
    fn hosts_that_never_confirm_the_end_are_given_up_whatever_was_sent_before() {
        let mut job = Simulation::new(2, 1, FAN_OUT);
        job.coordinator.signal(libc::SIGKILL);
        job.coordinator.end(3);
        (0..2).for_each(|_| job.wait(Duration::from_secs(60)));
        assert_eq!(job.coordinator.outcome(), Some(3));
        assert_eq!(job.said, ["no word has come from h1, h2 that the ranks there have ended"]);
    }

    /// Runs `work` for two sizes in copies of the calling test, and gives the ratio of their instructions.
    fn growth(sizes: [u32; 2], work: fn(u32)) -> f64 {
        if let Ok(size) = std::env::var("TEST_SIZE") {
            work(size.parse().unwrap());
            std::process::exit(0);
        }
        let [small, large] = sizes.map(|size| {
            let mut command = Command::new("timeout");
            command.args(["300", "valgrind", "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=/dev/null"]);
            command.arg(std::env::current_exe().unwrap()).args(["--exact", std::thread::current().name().unwrap()]);
            let output = command.env("TEST_SIZE", size.to_string()).output().unwrap();
            let log = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success(), "{log}");
            log.split("refs:")
                .nth(1)
                .unwrap()
                .split_whitespace()
                .next()
                .unwrap()
                .replace(',', "")
                .parse::<f64>()
                .unwrap()
        });
        println!("{small} instructions for {}, and {large} for {}", sizes[0], sizes[1]);
        large / small
    }

    /// The coordinator gets what the root of the tree would give it.
    fn coordinate(hosts: u32) {
        let site = site(list::parse(&format!("h[1-{hosts}]:100")).unwrap());
        let mut coordinator = Coordinator::new(Options::default(), site, TREE, Vec::new(), Instant::now());
        coordinator.start(vec![Program::default()]).unwrap();
        let mut tell = |from, report| {
            coordinator.advance(Instant::now());
            coordinator.take(Signed { from: AgentId(from), report });
            coordinator.actions.clear();
            coordinator.outcome()
        };
        (0..=hosts).for_each(|agent| _ = tell(agent, Report::Ready(Shape::default())));
        (1..=hosts).for_each(|agent| _ = (tell(agent, Report::Started(JOB, Ok(()))), tell(agent, Report::Joined(JOB))));
        let values = (0..hosts * 100).map(|rank| (rank.to_string(), "address".into())).collect();
        tell(0, Report::Fence { job: JOB, values });
        for number in 0..hosts * 100 {
            tell(0, Report::Get { job: JOB, key: number.to_string() });
            tell(number / 100 + 1, Report::Exited(RankId { job: JOB, number }, Fate::Exited(0), Phase::Finalized));
        }
        assert!((1..=hosts).all(|agent| tell(agent, Report::Done(JOB)) == (agent == hosts).then_some(0)));
    }

    #[test]
    fn the_work_for_a_thousand_agents_of_a_hundred_ranks_is_ten_times_that_for_a_hundred() {
        let ratio = growth([100, 1000], coordinate);
        assert!(ratio < 11.5, "{ratio}");
    }

    #[test]
    fn the_work_for_a_host_file_is_linear_in_its_hosts() {
        let ratio = growth([1000, 10_000], |hosts| {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, (0..hosts).map(|host| format!("node{host} slots=2\n")).collect::<String>()).unwrap();
            let mut cluster = Cluster::new(site(list::read_file(file.path()).unwrap()), TREE);
            assert_eq!(cluster.seats(&Program::default()).len(), hosts as usize);
        });
        assert!(ratio < 11.5, "{ratio}");
    }
}
