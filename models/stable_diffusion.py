"""Stable Diffusion: a small pipeline with random weights, or with `--set model_id=ID` a pretrained one."""

from typing import Any

import perfbot

TEXT_TOKENS, TEXT_WIDTH = 77, 32


class StableDiffusion(perfbot.Diffusion):
    variants = ["eager", "compiled"]
    steps = 10

    def pipeline(self) -> Any:
        if self.model_id is not None:
            return super().pipeline()
        import diffusers

        unet = diffusers.UNet2DConditionModel(
            sample_size=16,
            block_out_channels=(32, 64),
            layers_per_block=1,
            down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
            up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
            cross_attention_dim=TEXT_WIDTH,
        )
        vae = diffusers.AutoencoderKL(
            block_out_channels=(32, 64),
            down_block_types=("DownEncoderBlock2D",) * 2,
            up_block_types=("UpDecoderBlock2D",) * 2,
        )
        return diffusers.StableDiffusionPipeline(
            unet=unet,
            vae=vae,
            scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
            text_encoder=None,
            tokenizer=None,
            feature_extractor=None,
            safety_checker=None,
            requires_safety_checker=False,
        )

    def inputs(self) -> Any:
        if self.model_id is not None:
            return {}
        shape = (self.batch_size, TEXT_TOKENS, TEXT_WIDTH)
        names = ("prompt_embeds", "negative_prompt_embeds")
        return {
            name: perfbot.random_tensor(shape, values=(-1, 1), seed=seed) for seed, name in enumerate(names)
        }
