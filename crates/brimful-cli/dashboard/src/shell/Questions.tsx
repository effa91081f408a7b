import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { Button } from "../components/Button";
import { Store, useStore } from "../lib/store";

interface Question {
  /** It names the action, and counts what it touches. */
  title: string;
  subject?: ComponentChildren;
  consequence: string;
  verb: string;
  isDestructive?: boolean;
}

type Asked = Question & { id: number; answer: (isYes: boolean) => void };

const questions = new Store<Asked[]>([]);
let lastId = 0;

export const ask = (question: Question) =>
  new Promise<boolean>((answer) => questions.add({ ...question, id: ++lastId, answer }));

export function dropQuestions() {
  for (const { answer } of questions.get()) answer(false);
  questions.set([]);
}

function Dialog({ question }: { question: Asked }) {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const finish = () => {
    question.answer(dialog.current?.returnValue === "yes");
    questions.remove(question);
  };
  // The first button gets the focus, so a stray Enter does nothing.
  return (
    <dialog ref={dialog} aria-labelledby="question" aria-describedby="consequence" onClose={finish}>
      <div class="stack">
        <h2 id="question">{question.title}</h2>
        {question.subject}
        <p id="consequence">{question.consequence}</p>
        <div class="row">
          <Button onClick={() => dialog.current?.close()}>Go back</Button>
          <Button look={question.isDestructive ? "danger" : "primary"} onClick={() => dialog.current?.close("yes")}>
            {question.verb}
          </Button>
        </div>
      </div>
    </dialog>
  );
}

export function Questions() {
  const [question] = useStore(questions);
  return question ? <Dialog key={question.id} question={question} /> : null;
}
