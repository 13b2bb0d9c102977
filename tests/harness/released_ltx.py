"""How LTX-2.3 and 2.5 differ from LTX-2, by diffusers' scripts/convert_ltx2_to_diffusers.py at 58eb52c."""


def for_both(**settings):
    return {f"{kind}_{name}": value for name, value in settings.items() for kind in ("video", "audio")}


_CONNECTORS = for_both(connector_num_attention_heads=32, connector_num_layers=8, gated_attn=True) | {
    "audio_connector_attention_head_dim": 64,
    "rope_type": "split",
    "per_modality_projections": True,
    "proj_bias": True,
}
LTX_23 = {
    "parameters": 18_988_838_144,
    "denoiser": {
        "gated_attn": True,
        "cross_attn_mod": True,
        "audio_gated_attn": True,
        "audio_cross_attn_mod": True,
        "use_prompt_embeddings": False,
        "perturbed_attn": True,
    },
    "vae": {
        "block_out_channels": [256, 512, 1024, 1024],
        "decoder_block_out_channels": [256, 512, 512, 1024],
        "layers_per_block": [4, 6, 4, 2, 2],
        "decoder_layers_per_block": [4, 6, 4, 2, 2],
        "decoder_spatio_temporal_scaling": [True] * 4,
        "decoder_inject_noise": [False] * 5,
        "upsample_type": ["spatiotemporal", "spatiotemporal", "temporal", "spatial"],
        "upsample_residual": [False] * 4,
        "upsample_factor": [2, 2, 1, 2],
        "decoder_spatial_padding_mode": "zeros",
    },
    "others": {"connectors": ("LTX2TextConnectors", _CONNECTORS)},
}
LTX_25 = LTX_23 | {
    "parameters": 18_987_859_200,
    "denoiser": LTX_23["denoiser"] | {"ff_bias": False, "use_keyframes_abs_pos_embedding": True},
}
"""With the scheduler that its full denoiser is sampled with. test_ltx2.py has the layout of its folders."""
