"""The peers' times, on the same weights and tickets: cuBLAS through PyTorch, and transformers."""

import statistics
import time
from functools import partial
from typing import Any

import torch
import transformers

from .accuracy import TOLERANCE, judge
from .device import Work, lap_timer, replayed
from .setting import Json, Setting
from .task import Task

PRODUCT_ROUNDS = 30
# The peer takes several times as long, and its batches are all alike.
PEER_SHARE_OF_TICKETS = 4
# With its residual stream and logits in bf16, the peer is about twice as far from the reference as trieage is.
PEER_TIE = 5 * TOLERANCE


def cublas(setting: Setting) -> Json:
    """Each layer's four products, layer after layer, so that no weight is still in a cache when its turn comes."""
    weights: list[tuple[str, torch.Tensor]] = []
    for layer in setting.peer.model.layers:
        attention, mlp = layer.self_attn, layer.mlp
        weights += [
            ("project_qkv", torch.cat([attention.q_proj.weight, attention.k_proj.weight, attention.v_proj.weight])),
            ("add_linear_output", attention.o_proj.weight),
            ("swiglu", torch.cat([mlp.gate_proj.weight, mlp.up_proj.weight])),
            ("add_linear_down", mlp.down_proj.weight),
        ]

    products = []
    for rows in setting.size.product_rows:
        inputs = {kernel: weight.new_empty(rows, weight.shape[1]).normal_() for kernel, weight in weights[:4]}
        calls: list[Work] = [partial(torch.nn.functional.linear, inputs[kernel], weight) for kernel, weight in weights]
        laps = lap_timer(calls, setting.torch_device)
        rounds = [laps() for _ in range(PRODUCT_ROUNDS)][PRODUCT_ROUNDS // 10 :]
        for index, kernel in enumerate(inputs):
            p50_us = statistics.median(lap for times in rounds for lap in times[index :: len(inputs)])
            products.append({"kernel": kernel, "rows": rows, "p50_us": p50_us})
    return {"device": setting.torch_device, "products": products}


class StaticDecoder:
    """Greedy decoding under the answers' trie, as fast as transformers allows without changing its forward pass.

    The prompt's keys and values stay in a static cache. One graph takes a batch of tickets and another takes each
    token after that. The trie is on the device, so the host waits only once, for the answers.
    """

    def __init__(self, model: Any, task: Task, batch: int, ticket_length: int, device: str) -> None:
        self.model, self.prefix_length = model, len(task.prefix)
        self.steps = max(map(len, task.answers.values())) - 1

        # A node is the start of an answer. Its row is padded with its first edge, and a whole answer leads to itself.
        nodes = sorted({tuple(tokens[:end]) for tokens in task.answers.values() for end in range(len(tokens) + 1)})
        number = {node: index for index, node in enumerate(nodes)}
        edges = [task.allowed(list(node)) or [task.stop] for node in nodes]
        edges = [tokens + tokens[:1] * (max(map(len, edges)) - len(tokens)) for tokens in edges]
        targets = [[number.get((*node, token), number[node]) for token in edges[number[node]]] for node in nodes]
        self.answer_at = {number[tuple(tokens)]: text for text, tokens in task.answers.items()}
        self.edges, self.targets = torch.tensor(edges, device=device), torch.tensor(targets, device=device)

        # Attention kernels want their masks aligned.
        length = (self.prefix_length + ticket_length + self.steps + 15) // 16 * 16
        self.cache: Any = transformers.StaticCache(config=model.config, max_cache_len=length)
        self.slots = torch.arange(length, device=device)
        zeros = partial(torch.zeros, dtype=torch.long, device=device)
        self.tickets, self.token = zeros(batch, ticket_length), zeros(batch, 1)
        self.node, self.position = zeros(batch), zeros(())

        self.forward(torch.tensor([task.prefix] * batch, device=device))
        self.start = replayed(self.take_tickets, device)
        self.step = replayed(lambda: self.choose(self.forward(self.token)), device)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        positions = self.slots[: tokens.shape[1]] + self.position
        self.position += tokens.shape[1]
        # With a mask of four dimensions, transformers makes none, so it never reads the device during a capture.
        sees = (self.slots <= positions[:, None])[None, None]
        logits: torch.Tensor = self.model(tokens, sees, positions[None], self.cache, logits_to_keep=1).logits
        return logits[:, -1]

    def choose(self, logits: torch.Tensor) -> None:
        allowed = self.edges.index_select(0, self.node)
        edge = logits.gather(1, allowed).argmax(dim=1, keepdim=True)
        self.token.copy_(allowed.gather(1, edge))
        self.node.copy_(self.targets.index_select(0, self.node).gather(1, edge)[:, 0])

    def take_tickets(self) -> None:
        for length in [self.position, *(layer.cumulative_length for layer in self.cache.layers)]:
            length.fill_(self.prefix_length)
        self.node.zero_()
        self.choose(self.forward(self.tickets))

    def answer(self, tickets: torch.Tensor) -> list[str]:
        self.tickets.copy_(tickets)
        self.start()
        for _ in range(self.steps):
            self.step()
        return [self.answer_at[node] for node in self.node.tolist()]


def static_cache(setting: Setting) -> Json:
    """The tickets are tokenised beforehand, and bulk is taken at the peer's best batch size."""
    size, task = setting.size, setting.task
    tickets = torch.tensor([task.rest(text) for text in task.tickets(size.bulk)])
    judged: dict[int, Json] = {}

    def seconds_a_ticket(batch: int, count: int) -> float:
        decoder = StaticDecoder(setting.peer, task, batch, tickets.shape[1], setting.torch_device)
        decoder.answer(tickets[:batch])
        answers, times = [], []
        for part in tickets[: max(count // PEER_SHARE_OF_TICKETS, size.compared_tickets)].split(batch):
            start = time.perf_counter()
            answers += decoder.answer(part)
            times.append(time.perf_counter() - start)
        judged[batch] = judge(setting, answers[: size.compared_tickets], PEER_TIE)
        return statistics.mean(times) / batch

    alone_ms = 1e3 * seconds_a_ticket(1, size.alone)
    rates = {batch: 1 / seconds_a_ticket(batch, size.bulk) for batch in size.peer_batches}
    found: Json = {
        "device": setting.torch_device,
        "alone_ms": alone_ms,
        "bulk_tickets_per_s": max(rates.values()),
        "tickets_per_s_by_batch": rates,
        "answers_by_batch": judged,
    }
    for batch, verdict in judged.items():
        if "error" in verdict:
            found["error"] = f"the peer is driven wrongly in batches of {batch}: {verdict['error']}"
    return found
