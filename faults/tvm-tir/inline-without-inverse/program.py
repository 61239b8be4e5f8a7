# schedule: {"do": "reverse_compute_inline", "block": "Y", "nth": 0, "loop": 2, "number": 5}
# pass: ["s_tir.CanonicalizeLoop", {}]
# pass: ["s_tir.LowerInitBlock", {}]
# pass: ["s_tir.ConvertBlocksToOpaque", {}]
# pass: ["s_tir.LowerOpaqueBlock", {}]
# pass: ["tirx.FlattenBuffer", {}]
# pass: ["tirx.VectorizeLoop", {}]
# pass: ["tirx.MakePackedAPI", {}]
# pass: ["tirx.LowerTVMBuiltin", {}]
# pass: ["tirx.LowerIntrin", {}]

@T.prim_func(s_tir=True)
def main(Y: T.Buffer((3,), 'int32')):
    T.func_attr({'tirx.noalias': True})
    P = T.sblock_alloc_buffer((3,), 'int32')
    for i in range(3):
        with T.sblock('P'):
            vi = T.axis.spatial(3, i)
            P[vi] = T.int32(0)
    for i in range(3):
        with T.sblock('Y'):
            vi = T.axis.spatial(3, i)
            Y[vi] = P[vi // 2 + vi % 2]
