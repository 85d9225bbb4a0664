const form = document.getElementById("filter");
const lower = (element) => element.textContent.toLowerCase();

function applyFilter() {
  const { mode, fault, text } = Object.fromEntries(new FormData(form));
  const wanted = text.trim().toLowerCase();
  let [shown, total] = [0, 0];
  for (const article of document.querySelectorAll("#wrong article")) {
    const inTicket = lower(article.querySelector(".ticket")).includes(wanted);
    const answers = [...article.querySelectorAll(".answer")];
    for (const answer of answers) {
      const faults = [...answer.querySelectorAll(".fault")].map((tag) => tag.textContent);
      answer.hidden = !(
        (!mode || answer.querySelector("b").textContent === mode) &&
        (!fault || faults.includes(fault)) &&
        (inTicket || lower(answer.querySelector("code")).includes(wanted))
      );
    }
    const matching = answers.filter((answer) => !answer.hidden).length;
    article.hidden = matching === 0;
    shown += matching;
    total += answers.length;
  }
  document.getElementById("shown").textContent = `${shown} of ${total} wrong answers`;
}

form.addEventListener("input", applyFilter);
form.addEventListener("submit", (event) => event.preventDefault());
applyFilter();
