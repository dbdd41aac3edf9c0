// Answers requests to GitHub's workflow parser and expression evaluator, one line of JSON each.
import { register } from "node:module";
import { createInterface } from "node:readline";

// The parser is published for bundlers, and imports its schemas without the attribute that Node demands.
const hook = `export const load = (url, context, next) =>
  next(url, url.endsWith(".json") ? { ...context, importAttributes: { type: "json" } } : context);`;
register(`data:text/javascript,${encodeURIComponent(hook)}`);

const { Evaluator, Lexer, Parser, data } = await import("@actions/expressions");
const { NoOperationTraceWriter, convertWorkflowTemplate, parseWorkflow } = await import("@actions/workflow-parser");
const { convertActionTemplate, parseAction } = await import("@actions/workflow-parser/actions/index");

const errors = (context) => context.errors.getErrors().map((error) => error.message);

const requests = {
  async workflow(file) {
    const { context, value } = parseWorkflow(file, new NoOperationTraceWriter());
    const model = value && (await convertWorkflowTemplate(context, value));
    return { errors: errors(context), tokens: value, jobs: model?.jobs };
  },

  action(file) {
    const { context, value } = parseAction(file, new NoOperationTraceWriter());
    if (value) convertActionTemplate(context, value);
    return { errors: errors(context) };
  },

  evaluate({ expression, contexts, status }) {
    const functions = Object.entries(status).map(([name, holds]) => ({
      name, minArgs: 0, maxArgs: 0, call: () => new data.BooleanData(holds),
    }));
    const tree = new Parser(new Lexer(expression).lex().tokens, Object.keys(contexts), functions).parse();
    const values = JSON.parse(JSON.stringify(contexts), data.reviver);
    const result = new Evaluator(tree, values, new Map(functions.map((f) => [f.name, f]))).evaluate();
    return JSON.parse(JSON.stringify(result, data.replacer));
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const [kind, request] = JSON.parse(line);
  console.log(JSON.stringify(await requests[kind](request)));
}
