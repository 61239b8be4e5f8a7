# pass: ["s_tir.CanonicalizeLoop", {}]
# pass: ["s_tir.LowerInitBlock", {}]
# pass: ["s_tir.ConvertBlocksToOpaque", {}]
# pass: ["s_tir.LowerOpaqueBlock", {}]
# pass: ["tirx.FlattenBuffer", {}]
# pass: ["tirx.VectorizeLoop", {}]
# pass: ["tirx.UnrollLoop", {"auto_max_step": 4}]
# pass: ["tirx.MakePackedAPI", {}]
# pass: ["tirx.LowerTVMBuiltin", {}]
# pass: ["tirx.LowerIntrin", {}]

@T.prim_func(s_tir=True)
def main(B: T.Buffer((3, 3), 'int8'), Y: T.Buffer((2,), 'int8')):
    T.func_attr({'tirx.noalias': True})
    for b0 in range(T.int64(2)):
        for j in range(T.int64(3)):
            Y[T.int64(1)] = T.max(Y[T.int64(1)], B[T.int64(1), j])
