// Programs that call this server, by the name of their client. A key is always read from a variable.

export function clientSnippets(address, modelId, needsKey) {
  const model = JSON.stringify(modelId);
  const variable = "TERRARIUM_API_KEY";
  const pythonKey = `os.environ["${variable}"]`;
  const importOs = needsKey ? "import os\n" : "";
  const curl = (path, fields) =>
    [
      `curl -N ${address}${path}`,
      `-H 'Content-Type: application/json'`,
      ...(needsKey ? [`-H "Authorization: Bearer $${variable}"`] : []),
      `-d '{\n    "model": ${model.replaceAll("'", "'\\''")},\n    ${fields.join(",\n    ")}\n  }'`,
    ].join(" \\\n  ");

  return {
    Python: `${importOs}from openai import OpenAI

client = OpenAI(
    base_url="${address}/v1",
    api_key=${needsKey ? pythonKey : '"unused"'},
)
stream = client.chat.completions.create(
    model=${model},
    messages=[{"role": "user", "content": "Hello!"}],
    stream=True,
)
for chunk in stream:
    print(chunk.choices[0].delta.content or "", end="")`,

    curl: curl("/v1/chat/completions", ['"messages": [{"role": "user", "content": "Hello!"}]']),

    JavaScript: `const url = "${address}/v1/chat/completions";
const response = await fetch(url, {
  method: "POST",
  headers: {
    "Content-Type": "application/json",${needsKey ? `\n    Authorization: "Bearer " + process.env.${variable},` : ""}
  },
  body: JSON.stringify({
    model: ${model},
    messages: [{ role: "user", content: "Hello!" }],
  }),
});
const { choices } = await response.json();
console.log(choices[0].message.content);`,

    Gradio: `${importOs}from gradio_client import Client

client = Client(
    "${address}",${needsKey ? `\n    headers={"X-API-Key": ${pythonKey}},` : ""}
    verbose=False,
)
print(client.predict("Hello!", ${model}, api_name="/chat"))`,

    Worker: curl("/generate", ['"prompt": "Once upon a time"', '"stream": true']),
  };
}
