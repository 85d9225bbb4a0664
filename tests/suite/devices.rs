//! Choosing a device, checking it with `doctor`, and what a user sees when it fails.

use anyhow::Result;
use cuda_emulator::Direction;
use trieage::backend::cpu::Isa;

use crate::support::binary::{Folder, Run};
use crate::support::cuda::{Event, Settings, on_emulator, read_log, without_cuda};
use crate::support::devices::On;
use crate::support::models::fixture;
use crate::support::scripted;

tests![
    cuda_never_falls_back_to_the_cpu,
    doctor_does_not_compare_the_reference_with_itself;
    on_devices![[On::Cpu(Isa::Avx2), On::Cpu(Isa::Avx512Bf16), On::Cuda]; doctor_passes_a_sound_device],
    on_devices![[On::Cuda];
        doctor_names_a_kernel_that_miscalculates,
        auto_stops_at_a_card_that_it_cannot_use,
        a_failed_allocation_says_what_to_do,
        finished_rows_survive_a_lost_device,
        a_step_returns_four_bytes_a_sequence_and_allocates_nothing,
    ],
];

fn emulated(command: &mut assert_cmd::Command, settings: Settings) -> Result<Run> {
    Run::of(command.envs(on_emulator(&settings)))
}

fn doctor_passes_a_sound_device(on: On) -> Result<()> {
    let report = on.run(&fixture("tiny-qwen2"), &["doctor"])?.exits_with(0).stdout;
    for part in
        ["kernels built", "threads", "ok      swiglu", "ok      a small qwen3 model", "ok      3 tickets' scores"]
    {
        assert!(report.contains(part), "no {part:?} in:\n{report}");
    }
    assert_eq!(report.contains("driver"), on == On::Cuda, "{report}");
    Ok(())
}

fn doctor_does_not_compare_the_reference_with_itself() -> Result<()> {
    let report = On::Cpu(Isa::Portable).run(&fixture("tiny-qwen2"), &["doctor"])?.exits_with(0).stdout;
    assert!(report.contains("skipped") && !report.contains("ok  "), "{report}");
    Ok(())
}

fn doctor_names_a_kernel_that_miscalculates(on: On) -> Result<()> {
    let settings = Settings { miscalculate: Some("swiglu".into()), ..Settings::default() };
    let run = emulated(&mut on.command(&Folder::new()?, &fixture("tiny-qwen2"), &["doctor"]), settings)?;
    for part in ["ok      add_linear", "FAILED  swiglu", "FAILED  a small qwen2 model", "FAILED  3 tickets' scores"] {
        assert!(run.stdout.contains(part), "no {part:?} in:\n{}", run.stdout);
    }
    run.fails_saying(&["cannot be trusted", "--device cpu"]);
    Ok(())
}

fn cuda_never_falls_back_to_the_cpu() -> Result<()> {
    let folder = Folder::new()?;
    let mut command = On::Cuda.classify_command(&folder, &fixture("tiny-qwen2"), &["a"])?;
    let run = Run::of(command.envs(without_cuda()))?;
    assert_eq!(run.stdout, "");
    run.fails_saying(&["--device cpu"]);
    Ok(())
}

fn auto_stops_at_a_card_that_it_cannot_use(_: On) -> Result<()> {
    let folder = Folder::new()?;
    let auto = |settings| {
        emulated(&mut folder.command(["generate", "--text", "a", "--model", &fixture("tiny-qwen2")]), settings)
    };
    auto(Settings { driver_version: Some(11040), ..Settings::default() })?.fails_saying(&["11.4", "update the driver"]);
    auto(Settings { compute_capability: Some(75), ..Settings::default() })?.fails_saying(&["7.5", "--device cpu"]);
    Ok(())
}

fn a_failed_allocation_says_what_to_do(on: On) -> Result<()> {
    let (folder, settings) = (Folder::new()?, Settings { memory_bytes: Some(2 << 20), ..Settings::default() });
    emulated(&mut on.classify_command(&folder, &fixture("tiny-qwen2"), &["a"])?, settings)?
        .fails_saying(&["the card has 2 MB free", "--device cpu"]);
    Ok(())
}

fn finished_rows_survive_a_lost_device(on: On) -> Result<()> {
    let folder = Folder::new()?;
    let run = |settings| {
        emulated(on.classify_command(&folder, &fixture("tiny-qwen2"), &["a"; 12])?.args(["--batch", "2"]), settings)
    };
    let log = folder.path("log");
    let whole = run(Settings { log: Some(log.clone()), ..Settings::default() })?.exits_with(0).rows()?;
    let events = read_log(&log)?;
    let waits_before = |end: usize| events[..end].iter().filter(|event| **event == Event::Synchronize).count();
    let steps: Vec<_> = (0..events.len()).filter(|&index| events[index] == Event::GraphLaunch).collect();

    let lost_after = Some(waits_before(steps[steps.len() / 2]) as u64);
    let cut = run(Settings { lost_after, ..Settings::default() })?;
    let rows = cut.rows()?;
    let finished = rows.iter().take_while(|row| row["action"] == "accept").count();
    assert!((2..12).contains(&finished), "{finished} rows were finished");
    assert_eq!(rows[..finished], whole[..finished]);
    assert!(rows.len() > finished && rows[finished..].iter().all(|row| row["message"].to_string().contains("lost")));
    cut.fails_saying(&["lost", "nvidia-smi"]);
    Ok(())
}

fn a_step_returns_four_bytes_a_sequence_and_allocates_nothing(on: On) -> Result<()> {
    // Five equal tickets keep in step, so each pass that reads anything reads five rows.
    let model = scripted::spelling("Sure!")?;
    for (decode, least_steps) in [("greedy", 3), ("free", 6)] {
        let folder = Folder::new()?;
        let settings = Settings { log: Some(folder.path("log")), ..Settings::default() };
        let run =
            emulated(on.classify_command(&folder, model.model(), &["a"; 5])?.args(["--decode", decode]), settings)?;
        assert_eq!(run.rows()?.len(), 5);

        let events = read_log(&folder.path("log"))?;
        let returned = |event: &Event| match event {
            Event::Copy { bytes, direction: Direction::ToHost } => *bytes,
            Event::Launch(kernel) => kernel.host_bytes_written,
            _ => 0,
        };
        let passes = events.split(|event| *event == Event::Synchronize);
        let steps: Vec<_> = passes.skip_while(|pass| pass.iter().all(|event| returned(event) == 0)).collect();
        let steps = &steps[..steps.iter().take_while(|pass| pass.iter().any(|event| returned(event) > 0)).count()];
        assert!(steps.len() >= least_steps, "{decode} took {} steps", steps.len());
        assert_eq!(events.iter().map(returned).sum::<usize>(), steps.len() * 5 * 4, "{decode}");
        for step in steps {
            assert_eq!(step.iter().filter(|event| **event == Event::GraphLaunch).count(), 1);
        }
        assert!(!steps[1..].concat().iter().any(|event| matches!(event, Event::Allocate { .. })));
    }
    Ok(())
}
