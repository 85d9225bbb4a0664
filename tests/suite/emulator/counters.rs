//! The log of what the device did.

use anyhow::{Result, bail};
use cuda_emulator::{Direction, KernelRun, Loads, Traffic};

use super::stage::{Host, Scene};
use crate::support::binary::Folder;
use crate::support::cuda::{Event, Settings, read_log};

tests![the_log_has_every_event_in_order, traffic_shows_bank_conflicts_and_scattered_loads];

fn strided() -> Scene {
    Scene { threads: 32, dynamic_shared_bytes: 1024, output_words: 32, ..Scene::of("strided") }
}

fn log_of(scene: &Scene, traffic: bool) -> Result<Vec<Event>> {
    let folder = Folder::new()?;
    scene.output(&Settings { log: Some(folder.path("log")), traffic, ..Settings::default() })?;
    read_log(&folder.path("log"))
}

fn the_log_has_every_event_in_order() -> Result<()> {
    let allocate = |bytes, pinned| Event::Allocate { bytes, pinned };
    let launch = Event::Launch(KernelRun {
        kernel: "strided".into(),
        blocks: 1,
        threads: 32,
        shared_bytes: 1024,
        global_bytes_read: 128,
        host_bytes_written: 0,
        traffic: None,
    });
    let set_up = [allocate(128, false), allocate(1024, false), allocate(1024, false), allocate(128, true)];
    let fill =
        [Event::Fill { bytes: 128 }, Event::Copy { bytes: 1024, direction: Direction::ToDevice }, Event::Synchronize];
    let replay = [Event::GraphLaunch, Event::GraphLaunch, launch.clone(), launch];
    let fetch = [Event::Copy { bytes: 128, direction: Direction::ToHost }, Event::Synchronize];
    let free = [128, 1024, 1024, 128].map(|bytes| Event::Free { bytes });
    let log = log_of(&Scene { host: Host::Replays, ..strided() }, false)?;
    assert_eq!(log, [&set_up[..], &fill, &replay, &fetch, &free].concat());
    Ok(())
}

fn traffic_shows_bank_conflicts_and_scattered_loads() -> Result<()> {
    // At a stride of 8 words each lane has a sector to itself, and 8 lanes share each of 4 banks: 7 more turns, twice.
    for (broken, sectors, bank_conflicts) in [(false, 4, 0), (true, 32, 14)] {
        let log = log_of(&Scene { broken, ..strided() }, true)?;
        let Some(Event::Launch(run)) = log.iter().find(|event| matches!(event, Event::Launch(_))) else {
            bail!("no launch")
        };
        let loads = vec![Loads { allocation_bytes: 1024, bytes: 128, wide_bytes: 0, sectors }];
        assert_eq!(run.traffic, Some(Traffic { loads, shared_accesses: 2, bank_conflicts }));
    }
    Ok(())
}
