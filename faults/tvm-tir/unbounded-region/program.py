# schedule: {"do": "cache_read", "block": "P", "nth": 0, "loop": 3, "number": 5}
# schedule: {"do": "split", "block": "P", "nth": 0, "loop": 0, "number": 4}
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
def main(B: T.Buffer((2, 2), 'uint8'), P: T.Buffer((2, 2), 'uint8')):
    T.func_attr({'tirx.noalias': True})
    for i in range(2):
        for j in range(2):
            with T.sblock('P'):
                vi = T.axis.spatial(2, i)
                vj = T.axis.spatial(2, j)
                P[vi, vj] = T.max(B[0, 0], B[1 % T.max(vi, T.int32(1)), 0])
