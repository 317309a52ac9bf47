//! Makes planning's many small reads side by side, since on the Hub each is a round trip.

use std::num::NonZeroUsize;
use std::sync::OnceLock;

use crate::error::Result;
use crate::parallel;

const AT_ONCE: NonZeroUsize = NonZeroUsize::new(8).unwrap();

/// The answers, in the order of the questions.
pub fn look_up<Question: Sync, Answer: Send + Sync>(
    questions: impl IntoIterator<Item = Question>,
    answer: impl Fn(&Question) -> Result<Answer> + Sync,
) -> Result<Vec<Answer>> {
    let jobs = Vec::from_iter(questions.into_iter().map(|asked| (asked, OnceLock::new())));
    let run = |_: &mut (), (question, slot): &(Question, OnceLock<Answer>)| {
        slot.set(answer(question)?).ok();
        Ok(())
    };
    parallel::for_each(AT_ONCE, &jobs, || (), run)?;
    let answers = jobs.into_iter().filter_map(|(_, slot)| slot.into_inner());
    Ok(answers.collect())
}
