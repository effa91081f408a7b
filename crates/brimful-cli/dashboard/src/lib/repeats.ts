/**
 * Makes a double click, or a held Enter key, act once. It covers the whole page, since the second click may land on
 * what the first has put there: "Resume" in place of "Pause", or a dialog's "Delete".
 */
export function ignoreRepeats() {
  const ignore = (event: Event) => {
    event.preventDefault();
    event.stopPropagation();
  };
  const isOn = ({ target }: Event, selector: string) => target instanceof Element && target.closest(selector);
  addEventListener(
    "click",
    (event) => event.detail > 1 && isOn(event, "button, a:not(.pager a)") && ignore(event),
    true,
  );
  addEventListener(
    "keydown",
    (event) => event.repeat && event.key === "Enter" && !isOn(event, "textarea") && ignore(event),
    true,
  );
}
