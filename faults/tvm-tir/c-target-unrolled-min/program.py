# schedule: {"do": "unroll", "block": "P", "nth": 0, "loop": 2, "number": 2}
# pass: ["s_tir.CanonicalizeLoop", {}]
# pass: ["s_tir.LowerInitBlock", {}]
# pass: ["s_tir.ConvertBlocksToOpaque", {}]
# pass: ["s_tir.LowerOpaqueBlock", {}]
# pass: ["tirx.FlattenBuffer", {}]
# pass: ["tirx.VectorizeLoop", {}]
# pass: ["tirx.UnrollLoop", {}]
# pass: ["tirx.StmtSimplify", {}]
# pass: ["tirx.MakePackedAPI", {}]
# pass: ["tirx.LowerTVMBuiltin", {}]
# pass: ["tirx.LowerIntrin", {}]

@T.prim_func(s_tir=True)
def main(P: T.Buffer((1, 2), 'int32')):
    T.func_attr({'tirx.noalias': True})
    for i in range(1):
        for j in range(2):
            for k in range(2):
                with T.sblock('P'):
                    vi = T.axis.spatial(1, i)
                    vj = T.axis.spatial(2, j)
                    vk = T.axis.reduce(2, k)
                    with T.init():
                        P[vi, vj] = T.int32(2147483647)
                    P[vi, vj] = T.min(P[vi, vj], vk)
