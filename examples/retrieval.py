r"""Answers a question from a few passages, with LangChain and one server:

chaski serve HuggingFaceTB/SmolLM2-135M-Instruct -a chat \
  --embedding-model embed=sentence-transformers/all-MiniLM-L6-v2
python examples/retrieval.py
"""

import sys

from langchain_core.documents import Document
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI, OpenAIEmbeddings

PASSAGES = [
    "The bakery on Mill Street opens at six in the morning.",
    "The lighthouse at Cape Orrin is painted green.",
    "The night train to Velden leaves from platform nine.",
]
QUESTION = "What colour is the lighthouse at Cape Orrin?"

url = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8000/v1"
server = {"base_url": url, "api_key": "none"}
# Without this setting, LangChain would send the token ids of OpenAI's tokenizer.
embeddings = OpenAIEmbeddings(model="embed", check_embedding_ctx_length=False, **server)
retriever = InMemoryVectorStore.from_texts(PASSAGES, embeddings).as_retriever(
    search_kwargs={"k": 1}
)


def show(found: list[Document]) -> str:
    passage: str = found[0].page_content
    print("Found:", passage)
    return passage


chain = (
    {"passage": retriever | show, "question": RunnablePassthrough()}
    | ChatPromptTemplate([("user", "{passage}\n\nAnswer from the text above. {question}")])
    | ChatOpenAI(model="chat", temperature=0, max_tokens=30, **server)
    | StrOutputParser()
)
print("Answer:", chain.invoke(QUESTION))
