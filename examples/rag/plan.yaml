name: handbook
mode: rag
target: {kind: python, function: "bot:answer"}
metrics:
  retrieved: {type: chunk_recall}
  ranked_first: {type: chunk_rank, threshold: 1}
  answer: {type: contains}
