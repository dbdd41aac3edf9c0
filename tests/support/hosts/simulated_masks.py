"""Each vendor runtime's rules for its visibility variables, traps included."""


def resolve(state, env):
    """The devices that the runtime offers, each as the indexes that it is made of."""
    rules = {"cuda": _cuda, "rocm": _rocm, "xpu": _xpu, "npu": _npu, "mlu": _mlu, "hpu": _hpu, "musa": _musa}
    offered = rules[state["backend"]](state, env)
    return [[part["index"] for part in (d if isinstance(d, list) else [d])] for d in offered]


def cards(state):
    grouped = {}
    for device in state["devices"]:
        grouped.setdefault(device["card"], []).append(device)
    return list(grouped.values())


def card_uuid(device):
    return f"GPU-{0xA0 + device['card']:02x}5c71e2-40d1-4b6e-9a33-7d02c8e1f5{device['card']:02x}"


def is_slice(state, device):
    return state["model"] == "MIG" or (state["model"] == "some MIG" and device["index"] < 3)


def uuid(state, device):
    n = device["index"]
    if is_slice(state, device):
        return f"MIG-{0xC0 + n:02x}19b7a4-62f0-5d3c-8e71-0b94d6a2c3{n:02x}"
    if state["backend"] == "rocm":
        return f"GPU-0{n:02x}4d7b19e6c05a3"
    if state["backend"] == "mlu":
        return f"{0x50 + n:02x}3a9c10-2256-0000-0000-0000000000{n:02x}"
    return card_uuid(device)


def _at(items, word):
    return items[int(word)] if word.isascii() and word.isdigit() and int(word) < len(items) else None


def _with_prefix(named, word):
    hits = [device for name, device in named if name.lower().startswith(word.lower())]
    return hits[0] if len(word) > len("GPU-") and len(hits) == 1 else None


def _until_bad(mask, look_up):
    found = []
    for word in mask.split(","):
        device = look_up(word)
        if device is None:
            break
        found.append(device)
    return found


def _repeats(devices):
    return any(device in devices[:n] for n, device in enumerate(devices))


def _cuda(state, env):
    gpus = [card[0] for card in cards(state)]
    if state["model"] == "mixed" and env.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        gpus = gpus[1:] + gpus[:1]  # fastest first, and the first on the bus is the slow one
    if "CUDA_VISIBLE_DEVICES" not in env:
        return gpus
    named = [(card_uuid(gpu), gpu) for gpu in gpus]
    named += [(uuid(state, device), device) for device in state["devices"] if is_slice(state, device)]
    found = _until_bad(
        env["CUDA_VISIBLE_DEVICES"], lambda word: _at(gpus, word.strip()) or _with_prefix(named, word.strip())
    )
    return [] if _repeats(found) else found


def _rocm(state, env):
    agents = state["devices"]
    if "ROCR_VISIBLE_DEVICES" in env:
        named = [(uuid(state, device), device) for device in agents]
        found = _until_bad(
            env["ROCR_VISIBLE_DEVICES"],
            lambda word: _at(state["devices"], word.strip()) or _with_prefix(named, word.strip()),
        )
        while _repeats(found):
            found.pop()
        agents = found
    upper = env.get("HIP_VISIBLE_DEVICES", env.get("CUDA_VISIBLE_DEVICES"))
    if upper is None:
        return agents
    words = {name: agent for n, agent in enumerate(agents) for name in (str(n), uuid(state, agent))}
    found = _until_bad(upper, words.get)
    return [device for n, device in enumerate(found) if device not in found[:n]]


def _xpu(state, env):
    def integrated(root):
        return state["model"] == "integrated" and root[0]["index"] == 0

    roots = cards(state)
    if env.get("ZE_ENABLE_PCI_ID_DEVICE_ORDER") != "1":
        roots = [r for r in roots if not integrated(r)] + [r for r in roots if integrated(r)]
    flat = env.get("ZE_FLAT_DEVICE_HIERARCHY", "FLAT") != "COMPOSITE" and state["model"] == "two-tile"
    dotted = env.get("ZE_FLAT_DEVICE_HIERARCHY", "FLAT" if flat else "COMPOSITE") == "COMPOSITE"
    if flat:
        roots = [[tile] for root in roots for tile in root]
    if env.get("ZE_AFFINITY_MASK"):
        enabled = []
        for word in filter(None, env["ZE_AFFINITY_MASK"].split(",")):
            try:
                root, *tile = map(int, word.split("."))
            except ValueError:
                return []
            if 0 <= root < len(roots) and (dotted or not tile):
                enabled += [device for device in roots[root] if tile in ([], [device["part"]])]
        roots = [kept for kept in ([tile for tile in root if tile in enabled] for root in roots) if kept]
    if "ONEAPI_DEVICE_SELECTOR" in env:
        backend, _, listed = env["ONEAPI_DEVICE_SELECTOR"].partition(":")
        words = listed.split(",") if backend in ("level_zero", "*") else []
        roots = [root for n, root in enumerate(roots) if {str(n), "*", "gpu"}.intersection(words)]
    return [root for root in roots if not integrated(root)] or roots


def _npu(state, env):
    if "ASCEND_RT_VISIBLE_DEVICES" not in env:
        return state["devices"]
    found = _until_bad(env["ASCEND_RT_VISIBLE_DEVICES"], lambda word: _at(state["devices"], word))
    indexes = [device["index"] for device in found]
    return found if indexes == sorted(set(indexes)) else []


def _hpu(state, env):
    modules = {str(device["index"]): device for device in state["devices"]}
    mask = env.get("HABANA_VISIBLE_MODULES", ",".join(modules))
    found = _until_bad(mask, lambda word: modules.get(word.strip()))
    while _repeats(found):
        found.pop()
    return [device for device in found if env.get("HLS_MODULE_ID") in (None, str(device["index"]))]


def _musa(state, env):
    if "MUSA_VISIBLE_DEVICES" not in env:
        return state["devices"]
    found = _until_bad(env["MUSA_VISIBLE_DEVICES"], lambda word: _at(state["devices"], word.strip()))
    return [] if _repeats(found) else found


def _mlu(state, env):
    by_uuid = {uuid(state, device): device for device in state["devices"]}
    for prefix in ("CN", "MLU", "CUDA"):
        if f"{prefix}_VISIBLE_DEVICES" in env:
            found = _until_bad(
                env[f"{prefix}_VISIBLE_DEVICES"],
                lambda word: _at(state["devices"], word.strip()) or by_uuid.get(word.strip()),
            )
            return [] if _repeats(found) else found
    return state["devices"]
