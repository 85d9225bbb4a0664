//! How requests share passes and pages, counted in passes and tokens, never in time.

use anyhow::Result;
use trieage::backend::{Bitmask, DeviceChoice, DeviceKind, Fault, Pick};
use trieage::engine::decode::{Answer, Decoder, Finish, Next};
use trieage::engine::{Engine, Mask, Request, Scheduler, Sequence, Step};
use trieage::model::Checkpoint;

use crate::support::models::fixture;

tests![
    a_long_prompt_leaves_a_short_request_its_passes,
    long_prompts_that_fill_the_cache_let_a_short_one_by,
    a_long_prompt_that_waits_for_a_cached_one_lets_a_short_one_by,
    a_prompt_that_held_instructions_leave_no_room_for_is_too_long,
    requests_that_outgrow_the_cache_give_the_answers_that_they_give_alone,
    a_common_start_is_computed_once_even_when_all_come_together,
    a_cancelled_request_gives_its_place_to_the_next,
];

/// Writes the best token, and then `padding` more of it, for so many steps.
struct Writer {
    mask: Mask,
    steps: usize,
    padding: usize,
}

impl Decoder for Writer {
    fn reserve(&mut self, room: usize) -> Result<usize, usize> {
        Ok(room)
    }

    fn advance(&mut self, picks: &[Pick], answer: &mut Answer, _: usize) -> Result<Next, Fault> {
        let mut step = Step::default();
        if let Some(pick) = picks.first() {
            // The scores would show a single wrong key or value, which the best token could hide.
            answer.features.extend(&pick.scores);
            answer.tokens.push(pick.id?);
            step.chain = vec![pick.id?; 1 + self.padding];
        }
        step.ask(self.mask, true);
        Ok(if answer.tokens.len() == self.steps { Next::Done(Finish::Stop) } else { Next::Step(step) })
    }
}

fn engine() -> Result<(Engine, Mask)> {
    let device = DeviceChoice { kind: DeviceKind::Cpu, threads: Some(1), isa: None }.open()?;
    let mut engine = Engine::load(device, &Checkpoint::open(&fixture("tiny-llama"), &|_| {})?, None)?;
    let mask = engine.mask(&Bitmask::new(engine.capacity().limits.vocabulary, 97..123))?;
    Ok((engine, mask))
}

fn tokens(seed: u64, count: usize) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| random.u32(0..256)).collect()
}

fn request(mask: Mask, prompt: Vec<u32>, steps: usize, padding: usize) -> Request {
    Request { prefix: Sequence::default(), prompt, decoder: Box::new(Writer { mask, steps, padding }) }
}

/// Each answer by its tag, with the number of the pass that finished it.
fn run(scheduler: &mut Scheduler<usize>) -> Result<Vec<(usize, Answer)>> {
    let (mut finished, mut pass) = (Vec::new(), 0);
    while !scheduler.is_idle() {
        scheduler.step()?;
        pass += 1;
        finished.extend(scheduler.take_finished().into_iter().map(|(tag, answer)| (tag, (pass, answer))));
    }
    finished.sort_by_key(|(tag, _)| *tag);
    assert!(finished.iter().all(|(_, (_, answer))| answer.finish == Finish::Stop));
    Ok(finished.into_iter().map(|(_, finished)| finished).collect())
}

fn alone(engine: &mut Engine, request: Request) -> Result<Answer> {
    let mut scheduler = Scheduler::new(engine, None);
    scheduler.submit(0, request);
    Ok(run(&mut scheduler)?.remove(0).1)
}

fn a_long_prompt_leaves_a_short_request_its_passes() -> Result<()> {
    let (mut engine, mask) = engine()?;
    let long = || request(mask, tokens(1, 3000), 1, 0);
    let by_itself = alone(&mut engine, long())?;
    let mut scheduler = Scheduler::new(&mut engine, None);
    scheduler.submit(0, long());
    scheduler.submit(1, request(mask, tokens(2, 20), 4, 0));
    let finished = run(&mut scheduler)?;
    assert_eq!(finished[1].0, 4, "one pass for each of its steps");
    assert_eq!((by_itself.passes, finished[0].0), (6, 9), "a quarter of 4 passes, and then whole ones");
    assert_eq!(finished[0].1.features, by_itself.features);
    Ok(())
}

fn long_prompts_that_fill_the_cache_let_a_short_one_by() -> Result<()> {
    let (mut engine, mask) = engine()?;
    let mut scheduler = Scheduler::new(&mut engine, None);
    (0..6).for_each(|tag| scheduler.submit(tag, request(mask, tokens(tag as u64, 4000), 1, 0)));
    scheduler.submit(6, request(mask, tokens(6, 20), 1, 0));
    assert_eq!(scheduler.counts(), (4, 3), "three long ones fit, and the short one");
    scheduler.step()?;
    assert_eq!(scheduler.take_finished().into_iter().map(|(tag, _)| tag).collect::<Vec<_>>(), [6]);
    Ok(())
}

/// Holds the cache but for about this many entries, as a task's instructions do.
fn leave_only(engine: &mut Engine, entries: usize) -> Result<Vec<Sequence>> {
    let held = tokens(9, engine.capacity().pages * 16 - entries);
    held.chunks(4000).map(|part| engine.prefill(part)).collect()
}

fn a_long_prompt_that_waits_for_a_cached_one_lets_a_short_one_by() -> Result<()> {
    let (mut engine, mask) = engine()?;
    let _held = leave_only(&mut engine, 2000)?;
    let mut scheduler = Scheduler::new(&mut engine, None).keep_prefixes(2);
    scheduler.submit(0, request(mask, tokens(1, 1200), 1, 0));
    run(&mut scheduler)?;
    for (tag, (seed, length, steps)) in [(1, 1200, 99), (2, 1200, 1), (3, 20, 1)].into_iter().enumerate() {
        scheduler.submit(tag, request(mask, tokens(seed, length), steps, 0));
    }
    assert_eq!(scheduler.counts(), (2, 1));
    assert_eq!(run(&mut scheduler)?[2].0, 1);
    Ok(())
}

fn a_prompt_that_held_instructions_leave_no_room_for_is_too_long() -> Result<()> {
    let (mut engine, mask) = engine()?;
    let _held = leave_only(&mut engine, 400)?;
    let mut scheduler = Scheduler::new(&mut engine, None);
    let refusal = scheduler.try_submit(0, request(mask, tokens(1, 1000), 1, 0));
    assert!(refusal.is_err_and(|(_, cause)| cause.contains("too long")));
    assert!(scheduler.try_submit(1, request(mask, tokens(1, 300), 1, 0)).is_ok());
    assert_eq!(run(&mut scheduler)?.len(), 1);
    Ok(())
}

fn requests_that_outgrow_the_cache_give_the_answers_that_they_give_alone() -> Result<()> {
    const REQUESTS: usize = 48;
    let (mut engine, mask) = engine()?;
    let growing = |seed: usize| request(mask, tokens(seed as u64 % 4, 21), 50, 7);
    let wanted = (0..4).map(|seed| alone(&mut engine, growing(seed))).collect::<Result<Vec<_>>>()?;
    assert!(REQUESTS * 50 * 8 > engine.capacity().pages * 16);
    for kept in [0, 8] {
        let mut scheduler = Scheduler::new(&mut engine, None).keep_prefixes(kept);
        (0..REQUESTS).for_each(|tag| scheduler.submit(tag, growing(tag)));
        assert_eq!(scheduler.counts(), (REQUESTS, 0), "all start, whatever they may need in the end");
        let finished = run(&mut scheduler)?;
        assert!(finished.iter().any(|(pass, _)| *pass > 50), "some had to wait for pages");
        for (tag, (_, answer)) in finished.iter().enumerate() {
            assert!(answer.features == wanted[tag % 4].features, "request {tag}, with {kept} prefixes kept");
        }
    }
    Ok(())
}

fn a_common_start_is_computed_once_even_when_all_come_together() -> Result<()> {
    let (mut engine, mask) = engine()?;
    let with_start = |own: u32| request(mask, [tokens(0, 701), vec![own; 5]].concat(), 2, 0);
    let wanted = alone(&mut engine, with_start(7))?;
    let mut scheduler = Scheduler::new(&mut engine, None).keep_prefixes(2);
    (0..8).for_each(|tag| scheduler.submit(tag, with_start(tag as u32)));
    let finished = run(&mut scheduler)?;
    assert_eq!(
        finished.iter().map(|(_, answer)| answer.cached).collect::<Vec<_>>(),
        [[0].as_slice(), &[701; 7]].concat()
    );
    assert_eq!(finished[7].1.features, wanted.features);

    // Two other prompts push it out.
    (0..2).for_each(|tag| scheduler.submit(tag, request(mask, vec![300 + tag as u32; 9], 1, 0)));
    run(&mut scheduler)?;
    scheduler.submit(0, with_start(7));
    assert_eq!(run(&mut scheduler)?[0].1.cached, 0);
    Ok(())
}

fn a_cancelled_request_gives_its_place_to_the_next() -> Result<()> {
    let (mut engine, mask) = engine()?;
    let mut scheduler = Scheduler::new(&mut engine, Some(1));
    (0..3).for_each(|tag| scheduler.submit(tag, request(mask, tokens(0, 9), if tag == 2 { 1 } else { 999 }, 0)));
    scheduler.step()?;
    assert_eq!((scheduler.cancel(|&tag| tag < 2), scheduler.counts()), (2, (1, 0)));
    assert_eq!(run(&mut scheduler)?.iter().map(|(pass, _)| *pass).collect::<Vec<_>>(), [1]);
    Ok(())
}
