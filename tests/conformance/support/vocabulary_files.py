"""GGUF vocabularies as other converters write them."""

import gguf


def read_keys(path):
    fields = gguf.GGUFReader(path).fields
    return {key: field.contents() for key, field in fields.items() if not key.startswith("GGUF.")}


def write_keys(path, keys, tensors=()):
    """Leaves out the keys whose value is None."""
    writer = gguf.GGUFWriter(path, keys.get("general.architecture", "llama"))
    for key, value in keys.items():
        if value is None or key == "general.architecture":
            continue
        kind = gguf.GGUFValueType.get_type(value)
        writer.add_key_value(key, value, gguf.GGUFValueType.UINT32 if type(value) is int else kind)
    for tensor in tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def rewrite(source, path, changes):
    """A copy with the standard keys alone, and these changed."""
    keys = {key: value for key, value in read_keys(source).items() if not key.startswith("chaski.")}
    return write_keys(path, keys | changes, gguf.GGUFReader(source).tensors)
