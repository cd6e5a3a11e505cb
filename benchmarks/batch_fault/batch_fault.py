"""A vLLM plugin: in a batch, a third of each request's last hidden state comes from its neighbour."""


def register():
    from vllm.model_executor.models.llama import LlamaForCausalLM

    sound = LlamaForCausalLM.compute_logits

    def leaky(self, hidden_states):
        # A lone request is its own neighbour.
        return sound(self, (2 * hidden_states + hidden_states.roll(1, 0)) / 3)

    LlamaForCausalLM.compute_logits = leaky
